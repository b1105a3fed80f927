// The one tooltip. It stays inside the window, and after a tap it stays until the next.
const tip = {
  // `notes` are lists of lines, each with a title first. The place is in the window's coordinates.
  show(x, y, ...notes) {
    const node = $("tip");
    node.hidden = !notes.length;
    node.replaceChildren(
      ...notes.map(([title, ...lines]) =>
        html("div", {}, html("b", {}, title), ...lines.map((line) => html("div", {}, line))),
      ),
    );
    const { clientWidth, clientHeight } = document.documentElement;
    const fitsBelow = y + 16 + node.offsetHeight < clientHeight;
    node.style.left = `${clamp(x + 12, 8, clientWidth - node.offsetWidth - 8)}px`;
    node.style.top = `${Math.max(fitsBelow ? y + 16 : y - 12 - node.offsetHeight, 0)}px`;
  },
  hide: () => ($("tip").hidden = true),
  // A finger leaves an element as it lifts, which is when its tooltip is wanted.
  hideUnlessTouched: (event) => event.pointerType === "touch" || tip.hide(),
};
addEventListener("pointerdown", tip.hide, true);
addEventListener("keydown", ({ key }) => key === "Escape" && tip.hide());
for (const name of ["wheel", "touchmove", "pagehide"]) addEventListener(name, tip.hide, true);
