// The roofline: MACs a cycle against MACs a byte, both on logarithmic axes.
function drawRoofline() {
  const svg = (tag, attributes = {}, ...children) =>
    filled(document.createElementNS($("roofline").namespaceURI, tag), attributes, children);
  const text = (x, y, anchor, words, more = {}) =>
    svg("text", { x, y, "text-anchor": anchor, ...more }, words);
  const [LEFT, RIGHT, TOP, BOTTOM] = [58, 626, 8, 254];

  const traffic = $("traffic").value;
  const weights = traffic === "weight_bytes";
  const { peak, rate, ridge, points: figures } = data.rooflines[traffic];
  const wholeModel = { name: "The whole model", cycles: data.cycles, share_of_run: "all" };
  const all = figures.map((point) => ({
    ...(layers[point.layer] ?? wholeModel),
    ...point,
    intensity: point.intensity ?? Infinity,
  }));
  const points = all.filter((point) => point.layer !== null);
  const model = all.find((point) => point.layer === null);

  const intensities = all.map((point) => point.intensity).filter(Number.isFinite);
  const speeds = all.map((point) => point.speed);
  const [x0, x1] = [Math.min(ridge / 4, ...intensities) / 2, Math.max(ridge * 4, ...intensities) * 2];
  const [y0, y1] = [Math.min(x0 * rate * 2, ...speeds) / 2, Math.max(peak, ...speeds) * 1.7];
  const along = (value, low, high) => clamp(Math.log(value / low) / Math.log(high / low), 0, 1);
  const x = (value) => LEFT + along(value, x0, x1) * (RIGHT - LEFT);
  const y = (value) => BOTTOM - along(value, y0, y1) * (BOTTOM - TOP);
  const ticks = (low, high) =>
    range(24)
      .flatMap((power) => (high / low > 300 ? [1] : [1, 2, 5]).map((m) => m * 10 ** (power - 9)))
      .filter((value) => low <= value && value <= high);

  const parts = [];
  for (const value of ticks(x0, x1)) {
    parts.push(svg("line", { x1: x(value), x2: x(value), y1: TOP, y2: BOTTOM }));
    parts.push(text(x(value), BOTTOM + 14, "middle", rough(value)));
  }
  for (const value of ticks(y0, y1)) {
    parts.push(svg("line", { x1: LEFT, x2: RIGHT, y1: y(value), y2: y(value) }));
    parts.push(text(LEFT - 6, y(value) + 4, "end", rough(value)));
  }
  const roof = `M${LEFT},${y(x0 * rate)} L${x(ridge)},${y(peak)} H${RIGHT}`;
  const limits = `${whole(peak)} MACs a cycle, ${rough(rate)} bytes a cycle: ridge at ${rough(ridge)}`;
  parts.push(
    svg("path", { class: "under", d: `${roof} V${BOTTOM} H${LEFT} Z` }),
    svg("path", { class: "roof", d: roof }),
    text(RIGHT - 4, BOTTOM - 7, "end", limits, { id: "limits" }),
    text((LEFT + RIGHT) / 2, BOTTOM + 31, "middle", `MACs per ${weights ? "weight " : ""}byte`),
    text(-(TOP + BOTTOM) / 2, 11, "middle", "MACs per cycle", { transform: "rotate(-90)" }),
  );

  function mark(point, tag, attributes) {
    const transform = `translate(${x(point.intensity)} ${y(point.speed)})`;
    const node = svg(tag, { transform, ...attributes });
    const intensity = Number.isFinite(point.intensity)
      ? `${rough(point.intensity)} MACs per byte`
      : "no such bytes";
    node.onpointermove = (event) =>
      showTip(event, [
        point.name,
        `${intensity}, ${rough(point.speed)} MACs per cycle`,
        `${whole(point.cycles)} cycles, ${point.share_of_run} of the run`,
      ]);
    node.onpointerleave = (event) => showTip(event, null);
    parts.push(node);
    return node;
  }
  const operators = [...new Set(points.map((point) => point.operator))];
  for (const point of points.sort((a, b) => b.cycles - a.cycles)) {
    const r = 3 + 11 * Math.sqrt(point.cycles / data.cycles);
    const style = `fill: var(${hue(operators.indexOf(point.operator))})`;
    mark(point, "circle", { r, style }).onclick = () => timeline.reveal(point);
  }
  if (model) mark(model, "path", { class: "whole", d: "M0,-7 7,0 0,7 -7,0 Z" });
  $("roofline").replaceChildren(...parts);

  const key = (colour, shape, label) =>
    html("span", {}, html("i", { style: `color: var(${colour})` }, shape), label);
  const absent = layers.length - points.length;
  $("roofline-note").replaceChildren(
    ...operators.flatMap((operator, index) => [key(hue(index), "●", operator), " "]),
    key("--ink", "◆", "whole model"),
    html("br"),
    "Size shows cycles, and equal layers coincide.",
    absent ? ` Not shown: ${absent} without MACs.` : "",
    points.some((point) => point.above_slope)
      ? " A layer above the slope had bytes fetched during earlier ones."
      : "",
  );
}

$("traffic").value = data.traffic;
$("traffic").onchange = drawRoofline;
drawRoofline();
