// The timeline: its lanes on one canvas, with d3's zoom for the mouse and for fingers.
const timeline = (() => {
  const canvas = $("timeline");
  const pen = canvas.getContext("2d");
  const [LEFT, AXIS, GAP, LEAST_CYCLES] = [92, 20, 4, 16];
  const TALLEST_CANVAS = 32000; // browsers draw none that is taller, as a pod's lanes could be
  const lanes = [
    arrayLane(data.array),
    ...data.engines.map(engineLane),
    ...data.memories.map(memoryLane),
    ...data.chips.map(arrayLane),
    ...data.links.map(engineLane),
  ];
  const height = lanes.reduce((top, lane) => (lane.top = top) + lane.height + GAP, AXIS);
  canvas.style.height = `${height}px`;

  const wholeRun = d3.scaleLinear().domain([0, data.cycles]);
  let scale = wholeRun;
  let marked = null; // a layer
  let probe = null; // the place on the canvas that the tooltip describes, and whether keys moved it

  function draw() {
    const [width, colours] = [canvas.clientWidth, new Map()];
    const colour = (name) =>
      colours.get(name) ?? colours.set(name, getComputedStyle(canvas).getPropertyValue(name)).get(name);
    canvas.width = width * devicePixelRatio;
    canvas.height = Math.min(height * devicePixelRatio, TALLEST_CANVAS);
    pen.scale(devicePixelRatio, canvas.height / height);
    Object.assign(pen, { textBaseline: "middle", font: "12px system-ui, sans-serif" });
    const view = {
      scale,
      marked,
      pixels: d3.range(LEFT, width).map((x) => [x, scale.invert(x), scale.invert(x + 1)]),
      measure: (text) => pen.measureText(text).width,
      fill(name, x, y, across, down, opacity = 1) {
        Object.assign(pen, { fillStyle: colour(name), globalAlpha: opacity }).fillRect(x, y, across, down);
      },
      write(name, text, x, y) {
        Object.assign(pen, { fillStyle: colour(name), globalAlpha: 1 }).fillText(text, x, y);
      },
    };
    for (const lane of lanes) {
      const middle = lane.top + lane.height / 2;
      view.write("--ink", lane.name, 0, middle - (lane.detail ? 7 : 0));
      view.write("--faint", lane.detail ?? "", 0, middle + 8);
      view.fill("--page", LEFT, lane.top, width - LEFT, lane.height);
      lane.draw(view, lane.top, lane.height);
    }
    view.write("--faint", "cycle", 0, 8);
    for (const cycle of scale.ticks((width - LEFT) / 110).filter(Number.isInteger)) {
      const [x, label] = [Math.round(scale(cycle)), whole(cycle)];
      view.fill("--other", x, 2, 1, AXIS - 4);
      if (x + 4 + view.measure(label) < width) view.write("--faint", label, x + 4, 8);
    }
    for (const x of marked ? [marked.start, marked.end].map(scale) : []) {
      if (x >= LEFT) view.fill("--ink", Math.min(x, width - 2), AXIS - 4, 2, height);
    }
    if (probe?.byKeys) view.fill("--ink", probe.x, probe.y - 12, 1, 24);
    const [from, to] = scale.domain();
    $("window").textContent = `cycles ${whole(Math.max(from, 0))} to ${whole(to)}`;
  }

  // The tooltip covers all the cycles of the pixel that it points at.
  function describe() {
    const lane = probe?.x >= LEFT && lanes.findLast(({ top }) => top <= probe.y);
    if (!lane) return tip.hide();
    const from = clamp(Math.floor(scale.invert(probe.x)), 0, data.cycles - 1);
    const to = clamp(Math.floor(scale.invert(probe.x + 1)), from + 1, data.cycles);
    const { left, top } = canvas.getBoundingClientRect();
    tip.show(left + probe.x, top + probe.y, lane.describe(from, to));
  }

  const zoom = d3
    .zoom()
    .scaleExtent([1, Math.max(data.cycles / LEAST_CYCLES, 1)])
    .duration(0)
    .touchable(true)
    .wheelDelta(({ deltaY }) => -clamp(deltaY, -50, 50) / 70)
    // A plain wheel scrolls the page.
    .filter((event) => (event.type === "wheel" ? event.ctrlKey || event.metaKey : !event.button))
    .on("zoom", ({ transform, sourceEvent }) => {
      scale = transform.rescaleX(wholeRun);
      if (sourceEvent?.type.endsWith("move")) probe = null;
      draw();
      if (probe) describe();
    });
  const selection = d3.select(canvas).call(zoom);

  function show(from, to) {
    const factor = clamp(data.cycles / (to - from), ...zoom.scaleExtent());
    const [left, right] = wholeRun.range();
    const centred = d3.zoomIdentity
      .translate((left + right) / 2, 0)
      .scale(factor)
      .translate(-wholeRun((from + to) / 2), 0);
    zoom.transform(selection, zoom.constrain()(centred, zoom.extent()(), zoom.translateExtent()));
  }

  function fit() {
    const shown = scale.domain();
    const extent = [[LEFT, 0], [Math.max(canvas.clientWidth, LEFT + 1), height]];
    wholeRun.range(extent.map(([x]) => x));
    zoom.extent(extent).translateExtent(extent);
    show(...shown);
  }

  function mark(layer) {
    [marked, probe] = [layer, null];
    $("marked").hidden = !layer;
    $("marked").textContent = layer ? `Marked: ${titleOf(layer)}, ${cyclesInWords(layer.start, layer.end)}.` : "";
    table.mark(layer);
  }

  function point(event) {
    probe = event.buttons && event.type === "pointermove" ? null : { x: event.offsetX, y: event.offsetY };
    describe();
  }

  // The keys describe the middle of a lane.
  function pointAtLane(step) {
    const now = probe ? lanes.findLastIndex(({ top }) => top <= probe.y) : -step;
    const lane = lanes[clamp(now + step, 0, lanes.length - 1)];
    probe = { x: Math.round(d3.mean(wholeRun.range())), y: lane.top + lane.height / 2, byKeys: true };
    draw();
    describe();
  }

  const pan = (share) => zoom.translateBy(selection, (share * canvas.clientWidth) / d3.zoomTransform(canvas).k, 0);
  const keys = {
    "+": () => zoom.scaleBy(selection, 2),
    "=": () => zoom.scaleBy(selection, 2),
    "-": () => zoom.scaleBy(selection, 0.5),
    ArrowLeft: () => pan(0.1),
    ArrowRight: () => pan(-0.1),
    ArrowUp: () => pointAtLane(-1),
    ArrowDown: () => pointAtLane(1),
  };
  canvas.onkeydown = (event) => {
    if (!(event.key in keys) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    keys[event.key]();
  };
  canvas.onpointermove = canvas.onclick = point;
  canvas.onblur = () => {
    probe = null;
    tip.hide();
    draw();
  };
  canvas.onpointerleave = (event) => event.pointerType === "touch" || probe?.byKeys || ((probe = null), tip.hide());
  $("zoom-in").onclick = keys["+"];
  $("zoom-out").onclick = keys["-"];
  $("zoom-all").onclick = () => {
    mark(null);
    show(0, data.cycles);
  };
  new ResizeObserver(fit).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").onchange = draw;
  fit();

  return {
    reveal(layer) {
      if (layer.end === null) return;
      const margin = (layer.end - layer.start) / 20;
      mark(layer);
      show(layer.start - margin, layer.end + margin);
      tip.hide();
      $("timeline-section").scrollIntoView({ block: "nearest" });
    },
  };
})();
