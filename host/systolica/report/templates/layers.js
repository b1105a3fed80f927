// The table by layer.
{
  const longest = most(layers.map((layer) => layer.cycles)) || 1;
  const counted = (title, key) => ({ title, value: (layer) => layer[key], show: whole });
  const worded = (title, value) => ({ title, value, left: true });

  function cycleBar(cycles, layer) {
    const spent = layer.cycles_by_state;
    const node = bar(Object.entries(KINDS).map(([kind, label]) => [kind, spent[kind], label]));
    node.style.width = `${(100 * cycles) / longest}%`;
    return html("div", { class: "track" }, node);
  }

  const longestWait = (layer) => layer.longest_wait?.join(" ").replace("_", " ") ?? "";

  const columns = [
    counted("#", "index"),
    worded("Layer", (layer) => layer.name),
    worded("Operator", (layer) => layer.operator),
    worded("Shape", (layer) => layer.shape.join("×")),
    counted("Useful MACs", "macs"),
    counted("Padded", "padded_macs"),
    counted("Bytes", "moved_bytes"),
    counted("Cycles", "cycles"),
    { ...worded("Breakdown", (layer) => layer.cycles), show: cycleBar },
    {
      title: "Util.",
      value: (layer) => layer.utilization,
      show: (_, layer) => layer.utilization_text,
    },
    worded("Longest wait", longestWait),
  ];

  const rows = layers.map((layer) => {
    const cells = columns.map(({ value, show = String, left }) =>
      html("td", left ? { class: "left" } : {}, show(value(layer), layer)),
    );
    cells[1].title = layer.name;
    const row = html("tr", { style: `--layer: var(${hue(layer.index)})` }, ...cells);
    row.onclick = () => timeline.reveal(layer);
    return row;
  });
  const body = $("layers").tBodies[0];
  body.append(...rows);

  const headings = columns.map(({ title, value, left }) => {
    const heading = html("th", left ? { class: "left" } : {}, html("button", {}, title));
    heading.onclick = () => {
      const sign = heading.getAttribute("aria-sort") === "descending" ? 1 : -1;
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      const order = (a, b) => sign * ((value(a) > value(b)) - (value(a) < value(b)));
      body.append(...[...layers].sort(order).map((layer) => rows[layer.index]));
    };
    return heading;
  });
  $("layers").tHead.append(html("tr", {}, ...headings));
}
