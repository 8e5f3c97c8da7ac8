// All text reaches the page as text nodes, never as markup.

const byId = (id) => document.getElementById(id);

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function writeOrHide(element, text) {
  write(element, text ?? "");
  element.hidden = !text;
}

// Rebuilds an element's children only when their content has changed, which spares the user's selection.
function fill(element, items, build) {
  const content = JSON.stringify(items);
  if (element.content !== content) element.replaceChildren(...items.map(build));
  element.content = content;
}

function swatch(colour) {
  const element = make("span", { className: "swatch" });
  element.style.background = colour;
  return element;
}
