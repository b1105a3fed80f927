// Every number in a register, and every sum, is a sample of the RTL. Beside a result stand the samples
// that it was made from, a cycle earlier. The script only works out what each belongs to.
const { a, b, c, size, latency, loads, swaps, cells, deskew } = data;
const last = cells.total.length - 1;
const signed = (value) => String(value).replace("-", "−");
const tint = (node, tile) => node.style.setProperty("--tile", `var(${tile < 0 ? "--other" : `--hue${tile % 6}`})`);
const sample = (name, cycle, row, column) => cells[name][cycle]?.[row]?.[column] ?? 0;

// Of runs of `length` rows that begin at `starts`, the [tile, row] whose turn it is.
function turn(starts, length, cycle) {
  const tile = starts.findIndex((start) => start <= cycle && cycle < start + length);
  return tile < 0 ? [] : [tile, cycle - starts[tile]];
}

// The tile that a cell's latest pulse of `flag` was for, or -1.
const tileAt = (flag, cycle, row, column) =>
  range(Math.max(cycle + 1, 0)).filter((at) => cells[flag][at][row][column]).length - 1;

// The term A[i][k] × B[k][j] whose operand a cell holds in this cycle, if there is one. Below the
// last row of cells, it is the term that a further row would have: its sum is the column's.
function termAt(cycle, k, column) {
  const [tile, i] = turn(swaps, a.length, cycle - 1 - k - column);
  const j = tile * size + column;
  return j < b[0].length ? { tile, i, j, k } : null;
}

// What the user follows: an element of "a", "b" or "c", as [matrix, row, column].
let followed = null;
const isFollowed = (...element) => String(followed) === String(element);
const involves = (term) =>
  Boolean(term) &&
  (isFollowed("c", term.i, term.j) || isFollowed("a", term.i, term.k) || isFollowed("b", term.k, term.j));

function follow(...element) {
  followed = isFollowed(...element) ? null : element;
  show(current());
}

function register(name, value, tile) {
  const node = html("b", { class: `${name}${tile < 0 ? " idle" : ""}` }, signed(value));
  tint(node, tile);
  return node;
}

// A line of a cell. A click follows `element`, if the line holds anything of use.
function line(element, isMarked, ...parts) {
  const node = html("div", { class: `line${element ? "" : " idle"}${isMarked ? " followed" : ""}` }, ...parts);
  if (element) node.onclick = () => follow(...element);
  return node;
}

function cellLines(cycle, row, column) {
  const at = (name, ago = 0, inRow = row) => sample(name, cycle - ago, inRow, column);
  const [entering, multiplied, added] = [0, 1, 2].map((ago) => termAt(cycle - ago, row, column));
  const [inUse, next] = ["swap", "load"].map((flag) => tileAt(flag, cycle, row, column));
  const weightOf = (tile) => row < b.length && tile >= 0 && tile * size + column < b[0].length && ["b", row, tile * size + column];
  // Sums also pass through the rows that the product leaves idle.
  const [operand, product] = [entering, multiplied].map((term) => (row < b.length ? term : null));
  const waiting = next > inUse && weightOf(next);
  const nextLine = line(waiting, waiting && isFollowed(...waiting), "next ", register("next_weight", at("next_weight"), waiting ? next : -1));
  nextLine.classList.add("waiting");
  return [
    nextLine,
    line(
      operand ? ["a", operand.i, row] : weightOf(inUse),
      involves(operand) || (weightOf(inUse) && isFollowed(...weightOf(inUse))),
      register("value", at("value"), operand?.tile ?? -1),
      " × ",
      register("weight_in_use", at("weight_in_use"), inUse),
    ),
    line(
      product && ["c", product.i, product.j],
      involves(product),
      product ? `${signed(at("value", 1))} × ${signed(at("weight_in_use", 1))} = ` : "",
      register("product", at("product"), product?.tile ?? -1),
    ),
    line(
      added && ["c", added.i, added.j],
      involves(added),
      added ? `${signed(at("total", 1, row - 1))} + ${signed(at("product", 1))} = ` : "",
      register("total", at("total"), added?.tile ?? -1),
    ),
  ];
}

function delayLine(cycle, stage, column) {
  const term = termAt(cycle - 2, size + stage, column);
  const sum = register("delayed", deskew[cycle][stage][column], term?.tile ?? -1);
  return line(term && ["c", term.i, term.j], involves(term), sum);
}

function showGrid(cycle) {
  const nodes = [];
  for (const row of range(size)) {
    for (const column of range(size)) {
      const cell = html("div", { class: "cell" }, ...cellLines(cycle, row, column));
      tint(cell, tileAt("swap", cycle, row, column));
      cell.classList.toggle("busy", Boolean(sample("valid", cycle, row, column)));
      cell.classList.toggle("swapped", Boolean(sample("swap", cycle, row, column)));
      nodes.push(cell);
    }
  }
  for (const stage of range(size - 1)) {
    for (const column of range(size)) {
      const exists = stage < size - 1 - column;
      nodes.push(exists ? html("div", { class: "delay" }, delayLine(cycle, stage, column)) : html("div"));
    }
  }
  $("grid").replaceChildren(...nodes);
}

// Each element is a button that follows it. Tab stops once in a matrix, and the arrows move in it.
function matrixButtons(id, matrix) {
  const steps = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
  const buttons = matrix.map((values, row) =>
    values.map((_, column) => {
      const button = html("button", { tabindex: row + column ? -1 : 0 });
      button.onclick = () => follow(id, row, column);
      button.onkeydown = (event) => {
        const [down, across] = steps[event.key] ?? [];
        const next = buttons[row + down]?.[column + across];
        if (!next) return;
        [button.tabIndex, next.tabIndex] = [-1, 0];
        next.focus();
        event.preventDefault();
      };
      return button;
    }),
  );
  $(id).append(...buttons.map((row) => html("tr", {}, ...row.map((button) => html("td", {}, button)))));
  return buttons;
}
const buttons = Object.fromEntries(Object.entries({ a, b, c }).map(([id, matrix]) => [id, matrixButtons(id, matrix)]));
const nameOf = (id, row, column) => `${id === "c" ? "(A × B)" : id.toUpperCase()}[${row}, ${column}]`;

// `look(row, column)` gives an element's tile, whether it moves in this cycle, and whether it exists.
function showMatrix(id, look) {
  buttons[id].forEach((elements, row) =>
    elements.forEach((button, column) => {
      const [tile, now, known = true] = look(row, column);
      button.textContent = known ? signed(data[id][row][column]) : "";
      button.title = `Follow ${nameOf(id, row, column)}`;
      button.setAttribute("aria-pressed", isFollowed(id, row, column));
      button.classList.toggle("now", now);
      button.classList.toggle("followed", isFollowed(id, row, column));
      tint(button, tile);
    }),
  );
}

function show(wanted) {
  const cycle = clamp(wanted, 0, last);
  $("cycle").value = cycle;
  $("now").textContent = `cycle ${cycle} of ${last}`;
  showGrid(cycle);

  const [loading, weightRow] = turn(loads, b.length, cycle);
  const [running, operandRow] = turn(swaps, a.length, cycle);
  const [leaving, sumRow] = turn(swaps, a.length, cycle - latency);
  const tileOf = (column) => Math.floor(column / size);
  showMatrix("a", (row) => [running ?? -1, row === operandRow]);
  showMatrix("b", (row, column) => [tileOf(column), tileOf(column) === loading && row === weightRow]);
  showMatrix("c", (row, column) => {
    const due = swaps[tileOf(column)] + latency + row;
    return [tileOf(column), due === cycle, due <= cycle];
  });

  const story = [
    loading >= 0 && `Row ${weightRow} of tile ${loading} enters, to become next weights.`,
    running >= 0 && `Row ${operandRow} of A enters, for tile ${running}.`,
    cells.swap[cycle].flat().includes(1) && "A swap crosses the array: the ringed cells took their next weight.",
    leaving >= 0 && `The sums of row ${sumRow} and tile ${leaving} leave, lined up again.`,
  ];
  $("story").textContent = story.filter(Boolean).join(" ") || "Partial sums move down the columns.";
  $("following").textContent = followed
    ? `Following ${nameOf(...followed)}: it is marked wherever it takes part. Choose it again to stop.`
    : "Choose any number, in a matrix or in a cell, to follow it through the array.";
}

let timer = null;
const current = () => Number($("cycle").value);

function setPlaying(playing) {
  clearTimeout(timer);
  timer = playing ? setTimeout(advance, Number($("pace").value)) : null;
  $("play").textContent = playing ? "Pause" : "Play";
}

function advance() {
  show(current() + 1);
  setPlaying(current() < last);
}

function go(cycle) {
  setPlaying(false);
  show(cycle);
}

$("first").onclick = () => go(0);
$("back").onclick = () => go(current() - 1);
$("step").onclick = () => go(current() + 1);
$("cycle").oninput = () => go(current());
$("play").onclick = () => {
  if (timer === null && current() === last) show(0);
  setPlaying(timer === null);
};
addEventListener("keydown", ({ key, target }) => {
  if (!target.matches("input, select, td button")) ({ ArrowLeft: $("back"), ArrowRight: $("step") })[key]?.click();
});

document.title = "The array at work · Systolica";
$("cycle").max = last;
$("shapes").textContent =
  `${a.length}×${b.length} times ${b.length}×${b[0].length}, on ${size}×${size} cells`;
const digits = (name) => cells[name].flat(2).reduce((most, value) => Math.max(most, String(value).length), 1);
const factors = digits("value") + digits("weight_in_use");
$("grid").style.setProperty("--longest", Math.max(factors, 2 * digits("total")) + digits("product") + 4);
$("grid").style.gridTemplateColumns = `repeat(${size}, minmax(max-content, 1fr))`;
// A browser that comes back to the page may restore the slider, and so the picture follows it.
addEventListener("pageshow", () => setTimeout(() => go(current())));
show(0);
