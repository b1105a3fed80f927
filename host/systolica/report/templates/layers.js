// The table by layer. A column sorts by its `value`, and rows that have none come last.
const table = (() => {
  const longest = d3.max(layers, (layer) => layer.cycles) || 1;
  const counted = (title, key) => ({ title, value: (layer) => layer[key], show: (layer) => whole(layer[key]) });
  const worded = (title, value) => ({ title, value, show: value, left: true });
  let bounds = new Map();

  function cycleBar({ cycles, cycles_by_state: spent }) {
    const node = bar(Object.entries(KINDS).map(([kind, label]) => [kind, spent[kind], label]));
    node.style.width = `${(100 * cycles) / longest}%`;
    return html("div", { class: "track" }, node);
  }

  const columns = [
    counted("#", "index"),
    worded("Layer", (layer) => layer.name),
    worded("Operator", (layer) => layer.operator),
    { ...worded("Shape", (layer) => layer.shape.join("×")), value: (layer) => layer.shape.reduce((a, b) => a * b, 1) },
    counted("Useful MACs", "macs"),
    counted("Padded", "padded_macs"),
    counted("Bytes", "moved_bytes"),
    counted("Cycles", "cycles"),
    { title: "Breakdown", value: (layer) => layer.cycles, show: cycleBar, left: true },
    { title: "Util.", value: (layer) => layer.utilization || null, show: (layer) => layer.utilization_text },
    { title: "Longest wait", value: (layer) => layer.longest_wait, show: (layer) => layer.longest_wait_text },
    worded("Bound", (layer) => bounds.get(layer.index)),
  ];
  const aligned = ({ left }) => (left ? { class: "left" } : {});

  const rows = layers.map((layer) => {
    const cells = columns.map((column) => html("td", aligned(column), column.show(layer) ?? ""));
    cells[1].title = layer.name;
    const row = html("tr", { style: `--colour: var(${layer.colour})` }, ...cells);
    row.onclick = () => timeline.reveal(layer);
    return row;
  });

  let [sortedBy, direction] = [columns[0], d3.ascending];
  function arrange() {
    const { value } = sortedBy;
    const isBlank = (layer) => (value(layer) ?? "") === "";
    const sorted = d3.sort(layers, (a, b) => isBlank(a) - isBlank(b) || direction(value(a), value(b)) || 0);
    const ordered = sorted.map((layer) => rows[layer.index]);
    $("layers").tBodies[0].append(...ordered);
    rove(ordered, (row) => row.click());
  }

  const headings = columns.map((column) => {
    const heading = html("th", aligned(column), html("button", {}, column.title));
    heading.onclick = () => {
      const order = heading.getAttribute("aria-sort") === "descending" ? "ascending" : "descending";
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", order);
      [sortedBy, direction] = [column, d3[order]];
      arrange();
    };
    return heading;
  });
  $("layers").tHead.append(html("tr", {}, ...headings));

  return {
    mark(layer) {
      for (const row of rows) row.removeAttribute("aria-current");
      rows[layer?.index]?.setAttribute("aria-current", "true");
    },
    // The last column follows the roofline's choice of bytes.
    showBounds() {
      bounds = new Map(chosenRoofline().points.map((point) => [point.layer, point.bound]));
      rows.forEach((row, index) => (row.lastChild.textContent = bounds.get(index) ?? ""));
      arrange();
    },
  };
})();
