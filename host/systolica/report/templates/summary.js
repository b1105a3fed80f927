// The headline figures and the two breakdowns, and what the other parts share.
// Every figure comes from figures.py. These scripts only choose units and lay them out.
const { layers } = data;
const whole = (value) => Math.round(value).toLocaleString("en-US");
const rough = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 3 });
// Control characters are spelt out, so that a name cannot reorder or hide the text beside it.
const visible = (text) => text.replace(/\p{C}/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

function scaled(value, step, units) {
  const power = clamp(Math.floor(Math.log(value) / Math.log(step)), 0, units.length - 1);
  return `${rough(value / step ** power)} ${units[power]}`;
}
const bytes = (count) => scaled(count, 1024, ["B", "KiB", "MiB", "GiB"]);

const KINDS = {
  active: "Array active",
  weight_stall: "Weight stall",
  weight_shift: "Weight shift",
  other: "Non-matrix",
};
const kindOf = (state) => (state in KINDS ? state : "other");

// The operators that take longest have colours of their own, and all the others share the last.
const COLOURED_OPERATORS = 7;
const operatorColour = (rank) => `--operator${Math.min(rank, COLOURED_OPERATORS)}`;

layers.forEach((layer, index) => {
  layer.index = index;
  layer.colour = operatorColour(data.operators.indexOf(layer.operator));
  layer.name = visible(layer.name);
  layer.operator = visible(layer.operator);
});

const titleOf = (layer) => `#${layer.index} ${layer.name}`;

// Each part is [colour, amount, label].
function bar(parts) {
  const all = d3.sum(parts, ([, amount]) => amount) || 1;
  const pieces = parts.map(([colour, amount, label]) =>
    html("div", {
      style: `width: ${(100 * amount) / all}%; background: var(--${colour})`,
      title: `${label}: ${whole(amount)}`,
    }),
  );
  return html("div", { class: "bar" }, ...pieces);
}

// `looks` gives the colour and the label of each of the `amounts`.
function breakdown(id, amounts, looks) {
  const parts = Object.entries(looks)
    .filter(([name]) => name in amounts)
    .map(([name, [colour, label]]) => [colour, amounts[name].amount, label, amounts[name].share]);
  const keys = parts.map(([colour, amount, label, share]) =>
    html(
      "div",
      { class: "key" },
      html("i", { style: `background: var(--${colour})` }),
      html("span", {}, label),
      html("span", {}, whole(amount)),
      html("b", {}, share),
    ),
  );
  $(id).append(bar(parts), ...keys);
}

{
  const [buffer] = data.memories;
  $("title").textContent = visible(data.title);
  document.title = `${visible(data.title)} · Systolica`;
  $("hardware").textContent = `${data.hardware} · batch of ${data.batch}`;
  $("source").textContent = data.source;
  $("source").classList.toggle("estimated", data.estimated);
  $("notes").textContent = data.notes.map((note) => `Note: ${visible(note)}.`).join(" ");
  const headline = [
    [whole(data.cycles), data.batch > 1 ? "cycles a batch" : "cycles"],
    [scaled(data.seconds * 1e6, 1000, ["µs", "ms", "s"]), `at ${data.clock_mhz} MHz`],
    [data.utilization ?? "–", "utilization"],
    [data.tops ? scaled(data.tops * 1e6, 1000, ["MOPS", "GOPS", "TOPS"]) : "–", "2 operations a MAC"],
    [bytes(data.moved_bytes), "read and written"],
    [bytes(buffer.highest), `live at most, in a buffer of ${bytes(buffer.capacity)}`],
  ];
  for (const [figure, label] of headline) {
    $("headline").append(html("div", {}, html("b", {}, figure), html("span", {}, label)));
  }

  const kinds = Object.entries(KINDS).map(([kind, label]) => [kind, [kind, label]]);
  breakdown("cycles", data.cycles_by_state, Object.fromEntries(kinds));
  const causes = data.causes.map(([cause, share]) => `${cause} ${share}`);
  if (causes.length) $("causes").textContent = `Non-matrix cycles wait for ${causes.join(", ")}.`;

  breakdown("macs", data.macs, {
    useful: ["active", "Useful"],
    padded: ["padded", "Padded"],
    issued: ["other", "Issued; the program states no useful MACs"],
  });

  const named = data.operators.slice(0, COLOURED_OPERATORS).map(visible);
  if (data.operators.length > COLOURED_OPERATORS) named.push("all others");
  for (const [rank, name] of named.entries()) {
    const swatch = html("i", { style: `background: var(${operatorColour(rank)})` });
    $("operators").append(html("span", {}, swatch, name || "the program"));
  }

  const others = data.other_bytes.map(([cause, count]) => `${cause}: ${whole(count)}.`);
  $("other-bytes").textContent = [
    `The layers move ${whole(d3.sum(layers, (layer) => layer.moved_bytes))} bytes.`,
    ...others,
    `In all, as in the headline: ${whole(data.moved_bytes)}.`,
  ].join(" ");

  $("advice-section").hidden = !data.advice;
  if (data.advice?.length === 0) $("advice-note").textContent = "No change that was tried gains anything.";
  for (const { words, flags, cycles, gain } of data.advice ?? []) {
    const outcome = `: ${whole(cycles)} cycles an example, ${gain} times as fast.`;
    $("advice").append(html("li", {}, html("b", {}, words), outcome, html("code", {}, flags)));
  }
}
