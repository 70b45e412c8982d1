// Helpers for making elements, and for the pointer and the keyboard.

const byId = (id) => document.getElementById(id);

function listen(node, listeners) {
  for (const [type, listener] of Object.entries(listeners)) node.addEventListener(type, listener);
  return node;
}

// Children that are strings become text nodes, so nothing from the input is ever read as markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) node.append(child);
  return node;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const button = (attributes, click, ...children) => listen(html("button", attributes, ...children), { click });

function replaceChildren(node, children) {
  node.replaceChildren();
  fill(node, {}, children);
}

// Shows text beside a point of the window, or hides the tip if there is none.
function showTip({ clientX, clientY }, text) {
  const tip = byId("tip");
  tip.hidden = !text;
  tip.textContent = text ?? "";
  const fitsBelow = clientY + 16 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(0, Math.min(clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${fitsBelow ? clientY + 16 : clientY - 8 - tip.offsetHeight}px`;
}

function hideTip() {
  byId("tip").hidden = true;
}

// The second click of a double click does nothing more.
function onActivate(node, act) {
  node.addEventListener("click", (event) => event.detail < 2 && act());
  node.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    act();
  });
  return node;
}

// A list, however long, is one stop for the Tab key, and the arrow keys move within it.
function setTabStop(items, stop = items[0]) {
  for (const item of items) item.setAttribute("tabindex", item === stop ? 0 : -1);
}

function moveFocusByArrows(list) {
  list.addEventListener("keydown", (event) => {
    const items = [...list.querySelectorAll("[tabindex]")];
    const at = items.indexOf(event.target);
    const moves = {
      ArrowDown: at + 1,
      ArrowRight: at + 1,
      ArrowUp: at - 1,
      ArrowLeft: at - 1,
      Home: 0,
      End: items.length - 1,
    };
    const next = items[moves[event.key]];
    if (at < 0 || !next) return;
    event.preventDefault();
    setTabStop(items, next);
    next.focus();
  });
}

// Scrolls a table's box, and not the window, until a row is the first under its headings.
function scrollToRow(row) {
  const headings = row.closest("table").tHead;
  row.closest(".scroll").scrollTop = row.offsetTop - headings.offsetHeight;
}
