// The headline figures and the two breakdowns, and what the other parts share.
// Every figure comes from figures.py. These scripts only choose units and lay them out.
const { layers } = data;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const most = (values) => values.reduce((a, b) => Math.max(a, b), 0);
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

layers.forEach((layer, index) => {
  layer.index = index;
  layer.name = visible(layer.name);
  layer.operator = visible(layer.operator);
});

function showTip(event, lines) {
  const tip = $("tip");
  tip.hidden = !lines;
  if (!lines) return;
  tip.replaceChildren(...lines.map((line) => html("div", {}, line)));
  const below = event.clientY + 16;
  const fits = below + tip.offsetHeight < innerHeight;
  tip.style.left = `${clamp(event.clientX + 12, 0, innerWidth - 460)}px`;
  tip.style.top = `${fits ? below : below - 28 - tip.offsetHeight}px`;
}

// Each part is [colour, amount, label].
function bar(parts) {
  const all = sum(parts.map(([, amount]) => amount)) || 1;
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
}
