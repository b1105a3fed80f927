// The timeline's lanes. Each can draw itself into a `view`, and describe some cycles.
// A frame costs a few searches for each pixel, however long the run is.

// The index of the last of some ascending values that is at most `value`, or -1.
const lastAtMost = (values, value) => d3.bisectRight(values, value) - 1;

// The mean between two cycles of a function that is `levels[i]` from `cycles[i]` on.
function meanOf(cycles, levels) {
  const areas = d3.cumsum(cycles, (cycle, i) => (i ? levels[i - 1] * (cycle - cycles[i - 1]) : 0));
  const until = (cycle) => {
    const i = lastAtMost(cycles, cycle);
    return i < 0 ? 0 : areas[i] + levels[i] * (cycle - cycles[i]);
  };
  return (from, to) => (until(to) - until(from)) / (to - from);
}

const cyclesInWords = (from, to) =>
  to - from > 1 ? `cycles ${whole(from)} to ${whole(to)}` : `cycle ${whole(from)}`;

function arrayLane({ name, names, words, cycles, states }) {
  const shareOf = (counts) => meanOf(cycles, states.map((state) => Number(counts(names[state]))));
  const kinds = Object.keys(KINDS).map((kind) => [kind, shareOf((state) => kindOf(state) === kind)]);
  let shares; // of each state; most lanes of a slice are never described
  return {
    name,
    height: name === "array" ? 34 : 20,
    draw(view, top, height) {
      for (const [x, from, to] of view.pixels) {
        let y = top + height;
        for (const [kind, share] of kinds) {
          const part = share(from, to) * height;
          if (part > 0.01) view.fill(`--${kind}`, x, (y -= part), 1, part);
        }
      }
    },
    describe(from, to) {
      const first = lastAtMost(cycles, from);
      const end = cycles[first + 1] ?? data.cycles;
      if (to <= end) return [`${name}: ${words[states[first]]}`, cyclesInWords(cycles[first], end)];
      shares ??= names.map((own) => shareOf((state) => state === own));
      const parts = shares.map((share, i) => [Math.round(share(from, to) * (to - from)), words[i]]);
      const lines = d3.sort(parts, ([count]) => -count).filter(([count]) => count);
      return [`${name}: ${cyclesInWords(from, to)}`, ...lines.map(([n, what]) => `${what}: ${whole(n)}`)];
    },
  };
}

function engineLane({ name, spans }) {
  const [starts, ends] = [spans.map(([start]) => start), spans.map(([, end]) => end)];
  const busy = meanOf(spans.flatMap(([start, end]) => [start, end]), spans.flatMap(() => [1, 0]));
  const layerOf = (index) => layers[spans[index][2]];
  return {
    name,
    height: 20,
    draw(view, top, height) {
      // Where instructions are narrower than a pixel, its strength is the share that is busy.
      for (const [x, from, to] of view.pixels) {
        const share = busy(from, to);
        if (share < 1e-6) continue;
        const layer = layerOf(Math.max(d3.bisectLeft(starts, to) - 1, 0));
        const faded = view.marked && view.marked !== layer;
        view.fill(layer.colour, x, top, 1, height, Math.min(0.3 + 0.7 * share, 1) * (faded ? 0.25 : 1));
      }
      const [from, to] = view.scale.domain();
      for (let i = Math.max(lastAtMost(starts, from), 0); starts[i] < to; i++) {
        const [left, right] = [view.scale(Math.max(starts[i], from)), view.scale(ends[i])];
        if (right - left < 5) continue;
        view.fill("--card", Math.round(right) - 0.5, top, 0.5, height);
        const labels = right - left > 24 ? [titleOf(layerOf(i)), `#${layerOf(i).index}`] : [];
        const label = labels.find((text) => view.measure(text) < right - left - 8);
        if (label) view.write("--card", label, left + 4, top + height / 2);
      }
    },
    describe(from, to) {
      const [first, end] = [d3.bisectRight(ends, from), d3.bisectLeft(starts, to)];
      if (first >= end) return [`${name}: idle`, cyclesInWords(from, to)];
      const [, retired, , started, index, text] = spans[first];
      if (first + 1 === end) {
        const times = `instruction ${index}, ${cyclesInWords(started, retired)}`;
        return [titleOf(layerOf(first)), times, text];
      }
      const owners = [...new Set(d3.range(first, end).map(layerOf))];
      return [
        `${name}: ${cyclesInWords(from, to)}`,
        `${whole(end - first)} × ${text.split(" ")[0]}, busy for ${whole(busy(from, to) * (to - from))} cycles`,
        ...owners.slice(0, 4).map(titleOf),
        owners.length > 4 ? `and ${owners.length - 4} more layers` : "",
      ];
    },
  };
}

function memoryLane({ name, unit, capacity, highest, cycles, units, shares }) {
  const amount = (count) => (unit === "byte" ? bytes(count) : `${whole(count)} ${unit}s`);
  const mean = meanOf(cycles, units);
  return {
    name,
    detail: `≤ ${amount(highest)}`,
    height: unit === "byte" ? 56 : 34,
    draw(view, top, height) {
      for (const [x, from, to] of highest ? view.pixels : []) {
        const part = (mean(from, to) / highest) * height;
        view.fill("--live", x, top + height - part, 1, part, 0.3);
        view.fill("--live", x, top + height - part, 1, Math.min(part, 1.5));
      }
    },
    describe(from, to) {
      const steps = d3.range(lastAtMost(cycles, from), lastAtMost(cycles, to - 1) + 1);
      const peak = d3.greatest(steps, (i) => units[i]);
      return [
        `${steps.length > 1 ? "Up to " : ""}${whole(units[peak])} ${unit}s live`,
        `${shares[peak]} of ${amount(capacity)}, in ${cyclesInWords(from, to)}`,
      ];
    },
  };
}
