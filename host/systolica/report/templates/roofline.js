// The roofline: MACs a cycle against MACs a byte, both on logarithmic axes. It is drawn at its size
// on the screen, so that its text stays legible on a phone.
const chosenRoofline = () => data.rooflines[$("traffic").value];

// Enter and Space choose one of some `nodes`, and the arrows go from one to the next. Tab stops at
// only one of them, so that it can get past hundreds.
function rove(nodes, choose) {
  const steps = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1, Home: -Infinity, End: Infinity };
  nodes.forEach((node, index) => {
    node.tabIndex = index ? -1 : 0;
    node.onkeydown = (event) => {
      if (event.altKey) return;
      if (event.key in steps) {
        const next = nodes[clamp(index + steps[event.key], 0, nodes.length - 1)];
        [node.tabIndex, next.tabIndex] = [-1, 0];
        next.focus();
      } else if (event.key === "Enter" || event.key === " ") choose(node);
      else return;
      event.preventDefault();
    };
  });
}

function drawRoofline() {
  const NEAR = 10; // pixels within which points share a tooltip
  const MOST_IN_A_TIP = 16;
  const { clientWidth: width, clientHeight: height } = $("roofline");
  const [left, right, top, bottom] = [58, width - 16, 8, height - 38];
  const { peak, rate, ridge, points: figures } = chosenRoofline();
  const svg = d3.select("#roofline").html(null);

  const intensities = [ridge / 4, ridge * 4, ...figures.map((point) => point.intensity)];
  const [leastIntensity, mostIntensity] = d3.extent(intensities);
  const x = d3.scaleLog([leastIntensity / 2, mostIntensity * 2], [left, right]).clamp(true);
  const [slowest, fastest] = d3.extent([leastIntensity * rate, peak, ...figures.map((point) => point.speed)]);
  const y = d3.scaleLog([slowest / 2, fastest * 2], [bottom, top]).clamp(true);
  const all = figures.map((point) => ({
    ...point,
    layer: layers[point.layer],
    x: x(point.intensity ?? Infinity),
    y: y(point.speed),
  }));
  const points = all.filter((point) => point.layer);

  function axis(make, scale, length, across, transform) {
    const named = scale.ticks().filter(scale.tickFormat(Math.abs(length) / 60, String));
    const drawn = make(scale).tickValues(named).tickFormat(rough).tickSize(-across).tickPadding(6);
    svg.append("g").attr("transform", transform).call(drawn);
  }
  const text = (words, ...place) =>
    svg.append("text").text(words).attr("transform", `translate(${place})`).attr("text-anchor", "middle");
  axis(d3.axisBottom, x, right - left, bottom - top, `translate(0,${bottom})`);
  axis(d3.axisLeft, y, bottom - top, right - left, `translate(${left},0)`);
  svg.append("path").attr("class", "memory-side").attr("d", `M${left},${top} H${x(ridge)} V${bottom} H${left}Z`);
  svg.append("path").attr("class", "roof").attr("d", `M${left},${y(x.domain()[0] * rate)} L${x(ridge)},${y(peak)} H${right}`);
  text("memory-bound", left + 4, bottom - 6).attr("text-anchor", "start");
  text("compute-bound", right - 4, bottom - 6).attr("text-anchor", "end");
  text(`MACs per ${$("traffic").value === "weight_bytes" ? "weight " : ""}byte`, (left + right) / 2, height - 4);
  text("MACs per cycle", 0, 0).attr("transform", `translate(11,${(top + bottom) / 2}) rotate(-90)`);

  function note({ layer, intensity, speed, bound }) {
    const perByte = intensity === null ? "no such bytes" : `${rough(intensity)} MACs per byte`;
    return [
      layer ? titleOf(layer) : "The whole model",
      `${bound}-bound: ${perByte}, ${rough(speed)} MACs per cycle`,
      layer ? `${whole(layer.cycles)} cycles, ${layer.share_of_run} of the run` : "",
    ];
  }
  const radius = ({ layer }) => 3 + 11 * Math.sqrt(layer.cycles / data.cycles);
  const distance = (point, [across, down]) => Math.hypot(point.x - across, point.y - down);
  const near = (place) =>
    d3.sort(
      all.filter((point) => distance(point, place) <= Math.max(NEAR, point.layer ? radius(point) : 0)),
      (point) => distance(point, place),
    );

  const circles = svg
    .selectAll("circle")
    .data(points)
    .join("circle")
    .attr("cx", (point) => point.x)
    .attr("cy", (point) => point.y)
    .attr("r", radius)
    .attr("role", "button")
    .attr("aria-label", (point) => note(point).join(". "))
    .style("fill", ({ layer }) => `var(${layer.colour})`)
    .on("blur", tip.hide)
    .on("focus", ({ target }, point) => {
      if (!target.matches(":focus-visible")) return;
      target.scrollIntoView({ block: "nearest" });
      const box = target.getBoundingClientRect();
      tip.show(box.right, box.top, note(point));
    });
  rove(circles.nodes(), (node) => timeline.reveal(d3.select(node).datum().layer));
  for (const point of all.filter(({ layer }) => !layer)) {
    svg.append("path").attr("class", "whole").attr("d", `M${point.x},${point.y - 7} l7,7 -7,7 -7,-7Z`);
  }

  // Each point gets its layer's number where there is room: the longest memory-bound layers first.
  const taken = [];
  for (const point of d3.sort(points, (each) => each.bound !== "memory", (each) => -each.layer.cycles)) {
    const [half, gap] = [4 * String(point.layer.index).length, radius(point) + 2];
    const places = [[0, -gap - 6], [0, gap + 6], [gap + half, 0], [-gap - half, 0]];
    const isFree = ([across, down]) =>
      taken.every(([a, d, h]) => Math.abs(a - across) > h + half || Math.abs(d - down) > 12) &&
      points.every((other) => Math.abs(other.x - across) > half + 2 || Math.abs(other.y - down) > 7);
    const place = places.map(([across, down]) => [point.x + across, point.y + down]).find(isFree);
    if (!place) continue;
    taken.push([...place, half]);
    text(point.layer.index, place[0], place[1] + 4).attr("class", "label");
  }

  // Equal layers coincide, so the tooltip names all that are near, and describes the nearest.
  function describe(event) {
    const [nearest, ...others] = near(d3.pointer(event));
    const names = others.slice(0, MOST_IN_A_TIP).map((point) => note(point)[0]);
    if (others.length > names.length) names.push(`and ${others.length - names.length} more`);
    const notes = [nearest && note(nearest), names.length && ["Also here", ...names]];
    tip.show(event.clientX, event.clientY, ...notes.filter(Boolean));
  }
  let isTouched = false;
  svg.on("pointerdown", (event) => (isTouched = event.pointerType === "touch"));
  svg.on("pointermove", describe).on("pointerleave", tip.hideUnlessTouched);
  svg.on("click", (event) => {
    const layer = near(d3.pointer(event)).find((point) => point.layer)?.layer;
    if (layer && !isTouched) timeline.reveal(layer);
    else describe(event);
  });

  const absent = layers.length - points.length;
  $("limits").textContent = `${whole(peak)} MACs a cycle, ${rough(rate)} bytes a cycle: ridge at ${rough(ridge)}`;
  $("roofline-note").textContent = [
    "A number is a layer's row in the table, a point's size shows its cycles, and ◆ is the whole model.",
    absent ? `Not shown: ${absent} without MACs.` : "",
    points.some((point) => point.above_slope) ? "A layer above the slope had bytes fetched during earlier ones." : "",
  ].join(" ");
  const bound = points.filter((point) => point.bound === "memory").map(({ layer }) => layer);
  const buttons = bound.map((layer) =>
    Object.assign(html("button", {}, titleOf(layer)), { onclick: () => timeline.reveal(layer) }),
  );
  rove(buttons, (button) => button.click());
  $("memory-bound").replaceChildren(bound.length ? "Memory-bound:" : "No layer is memory-bound.", ...buttons);
}

{
  let width = $("roofline").clientWidth;
  addEventListener("resize", () => width !== (width = $("roofline").clientWidth) && drawRoofline());
}
