// The timeline. A frame costs a few searches for each pixel, however long the run is.
const timeline = (() => {
  const canvas = $("timeline");
  const pen = canvas.getContext("2d");
  const [LEFT, AXIS, GAP, LEAST_CYCLES] = [104, 20, 4, 16];
  const TALLEST_CANVAS = 32000; // browsers draw none that is taller, as a pod's lanes could be
  let [from, to, width, colours] = [0, data.cycles, 1, {}];

  const xOf = (cycle) => LEFT + ((cycle - from) / (to - from)) * width;
  const cycleOf = (x) => from + ((x - LEFT) / width) * (to - from);
  const colour = (name) => (colours[name] ??= getComputedStyle(canvas).getPropertyValue(name));

  // The index of the last of some ascending values that is at most `value`, or -1.
  function search(values, value) {
    let [low, high] = [0, values.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (values[middle] <= value) low = middle + 1;
      else high = middle;
    }
    return low - 1;
  }

  // The mean over one pixel of a function that is `levels[i]` from `cycles[i]` on.
  function meanOf(cycles, levels) {
    const areas = new Float64Array(cycles.length);
    for (let i = 1; i < cycles.length; i++) {
      areas[i] = areas[i - 1] + levels[i - 1] * (cycles[i] - cycles[i - 1]);
    }
    const until = (cycle) => {
      const i = search(cycles, cycle);
      return i < 0 ? 0 : areas[i] + levels[i] * (cycle - cycles[i]);
    };
    return (x) => ((until(cycleOf(x + 1)) - until(cycleOf(x))) * width) / (to - from);
  }

  function fill(name, x, y, across, down) {
    pen.fillStyle = colour(name);
    pen.fillRect(x, y, across, down);
  }

  function write(name, text, x, y) {
    pen.fillStyle = colour(name);
    pen.fillText(text, x, y);
  }

  function arrayLane({ name, names, cycles, states }) {
    const shares = Object.keys(KINDS).map((kind) => [
      `--${kind}`,
      meanOf(cycles, states.map((state) => Number(kindOf(names[state]) === kind))),
    ]);
    return {
      name,
      height: name === "array" ? 34 : 20,
      draw(top, height) {
        for (let x = LEFT; x < LEFT + width; x++) {
          let y = top + height;
          for (const [kind, mean] of shares) {
            const part = mean(x) * height;
            if (part > 0.01) fill(kind, x, (y -= part), 1, part);
          }
        }
      },
      describe(cycle) {
        const i = search(cycles, cycle);
        const state = names[states[i]];
        return [
          KINDS[state] ?? `Non-matrix: waits for ${state}`,
          `cycles ${whole(cycles[i])} to ${whole(cycles[i + 1] ?? data.cycles)}`,
        ];
      },
    };
  }

  function engineLane({ name, spans }) {
    const starts = spans.map(([start]) => start);
    const busy = meanOf(spans.flatMap(([start, end]) => [start, end]), spans.flatMap(() => [1, 0]));
    return {
      name,
      height: 20,
      draw(top, height) {
        // Where instructions are narrower than a pixel, its strength is the share that is busy.
        for (let x = LEFT; x < LEFT + width; x++) {
          const share = busy(x);
          if (share < 1e-6) continue;
          pen.globalAlpha = Math.min(0.3 + 0.7 * share, 1);
          fill(hue(spans[Math.max(search(starts, cycleOf(x + 1)), 0)][2]), x, top, 1, height);
        }
        pen.globalAlpha = 1;
        for (let i = Math.max(search(starts, from), 0); starts[i] < to; i++) {
          const [left, right] = [Math.max(xOf(spans[i][0]), LEFT), xOf(spans[i][1])];
          if (right - left < 5) continue;
          fill("--card", Math.round(right) - 0.5, top, 0.5, height);
          const label = layers[spans[i][2]].name;
          if (right - left > 30 && pen.measureText(label).width < right - left - 8) {
            write("--card", label, left + 4, top + height / 2);
          }
        }
      },
      describe(cycle) {
        const slack = (to - from) / width;
        const inside = spans[search(starts, cycle)];
        const span = inside?.[1] > cycle ? inside : spans[search(starts, cycle + slack)];
        if (!span || span[1] < cycle - slack) return null;
        const [, retired, layer, started, index, text] = span;
        const times = `cycles ${whole(started)} to ${whole(retired)}`;
        return [layers[layer].name, `instruction ${index}, ${times}`, text];
      },
    };
  }

  function memoryLane({ name, unit, capacity, highest, cycles, units, shares }) {
    const amount = (count) => (unit === "byte" ? bytes(count) : `${whole(count)} ${unit}s`);
    const mean = meanOf(cycles, units);
    return {
      name,
      detail: `0 to ${amount(highest)}`,
      height: unit === "byte" ? 56 : 34,
      draw(top, height) {
        for (let x = LEFT; highest && x < LEFT + width; x++) {
          const part = (mean(x) / highest) * height;
          pen.globalAlpha = 0.3;
          fill("--live", x, top + height - part, 1, part);
          pen.globalAlpha = 1;
          fill("--live", x, top + height - part, 1, Math.min(part, 1.5));
        }
      },
      describe(cycle) {
        const i = search(cycles, cycle);
        return [
          `${whole(units[i])} ${unit}s live`,
          `${shares[i]} of ${amount(capacity)}, in cycle ${whole(Math.floor(cycle))}`,
        ];
      },
    };
  }

  const lanes = [
    arrayLane(data.array),
    ...data.engines.map(engineLane),
    ...data.memories.map(memoryLane),
    ...data.chips.map(arrayLane),
    ...data.links.map(engineLane),
  ];
  const height = lanes.reduce((top, lane) => (lane.top = top) + lane.height + GAP, AXIS);
  canvas.style.height = `${height}px`;

  function draw() {
    width = Math.max(canvas.clientWidth - LEFT, 1);
    colours = {};
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = Math.min(height * devicePixelRatio, TALLEST_CANVAS);
    pen.scale(devicePixelRatio, canvas.height / height);
    pen.textBaseline = "middle";
    for (const lane of lanes) {
      const middle = lane.top + lane.height / 2;
      pen.font = "12px system-ui, sans-serif";
      write("--ink", lane.name, 0, middle - (lane.detail ? 7 : 0));
      pen.font = "11px system-ui, sans-serif";
      write("--faint", lane.detail ?? "", 0, middle + 8);
      fill("--page", LEFT, lane.top, width, lane.height);
      lane.draw(lane.top, lane.height);
    }
    const least = Math.max(((to - from) * 90) / width, 1);
    const decade = 10 ** Math.floor(Math.log10(least));
    const step = decade * [1, 2, 5, 10].find((factor) => factor * decade >= least);
    write("--faint", "cycle", 0, 8);
    for (let cycle = Math.ceil(from / step) * step; cycle < to; cycle += step) {
      const [x, label] = [Math.round(xOf(cycle)), whole(cycle)];
      fill("--other", x, 2, 1, AXIS - 4);
      if (x + 4 + pen.measureText(label).width < LEFT + width) write("--faint", label, x + 4, 8);
    }
    $("window").textContent = `cycles ${whole(from)} to ${whole(to)}`;
  }

  function show(start, end) {
    const length = Math.min(Math.max(end - start, LEAST_CYCLES), data.cycles);
    from = clamp(start, 0, data.cycles - length);
    to = from + length;
    draw();
  }

  function zoom(factor, about = (from + to) / 2) {
    factor = Math.max(factor, LEAST_CYCLES / (to - from));
    show(about - (about - from) * factor, about + (to - about) * factor);
  }

  const pan = (pixels) => show(cycleOf(LEFT + pixels), cycleOf(LEFT + width + pixels));

  let held = null;
  canvas.onpointerdown = (event) => {
    held = event.clientX;
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onlostpointercapture = () => (held = null);
  canvas.onpointerleave = (event) => showTip(event, null);
  canvas.onpointermove = (event) => {
    if (held !== null) {
      pan(held - event.clientX);
      held = event.clientX;
      return showTip(event, null);
    }
    const lane = lanes.findLast(({ top }) => top <= event.offsetY);
    showTip(event, event.offsetX >= LEFT && lane?.describe(cycleOf(event.offsetX)));
  };
  canvas.ondblclick = (event) => zoom(event.shiftKey ? 3 : 1 / 3, cycleOf(event.offsetX));
  canvas.onwheel = (event) => {
    if (event.ctrlKey || event.metaKey) {
      zoom(Math.exp(clamp(event.deltaY, -50, 50) / 100), cycleOf(event.offsetX));
    } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX);
    else return;
    event.preventDefault();
  };
  const keys = {
    "+": () => zoom(0.5),
    "-": () => zoom(2),
    ArrowLeft: () => pan(-width / 5),
    ArrowRight: () => pan(width / 5),
  };
  canvas.onkeydown = (event) => keys[event.key]?.();
  $("zoom-in").onclick = keys["+"];
  $("zoom-out").onclick = keys["-"];
  $("zoom-all").onclick = () => show(0, data.cycles);
  addEventListener("resize", draw);
  matchMedia("(prefers-color-scheme: dark)").onchange = draw;
  addEventListener("load", draw);

  return {
    reveal(layer) {
      if (layer.end === null) return;
      show(layer.start, layer.end);
      canvas.scrollIntoView({ block: "nearest" });
    },
  };
})();
