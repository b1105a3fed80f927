const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const range = (length) => Array.from({ length }, (_, index) => index);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// Children that are strings become text nodes: nothing on these pages is parsed as markup.
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);
