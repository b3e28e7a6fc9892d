// Plays the steps that steps.py recorded. No number is computed here, and all text is set as text.
"use strict";

const byId = (id) => document.getElementById(id);
const steps = JSON.parse(byId("steps").textContent);
const svg = document.querySelector("svg");
const nodes = [...svg.querySelectorAll(".node")];
const edges = [...svg.querySelectorAll(".edge")];
let at = 0;

// For each box: the step that computes it, and the steps that add to its gradient.
const computedAt = {};
const addedAt = {};
steps.forEach((step, index) => {
  if (step.phase === "forward") computedAt[step.box] = index;
  for (const id in step.totals) (addedAt[id] ??= []).push(index);
});

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function term(item) {
  if (typeof item === "string") return element("span", "sign", item);
  const rows = item.rows.map((row) => element("tr", "", ...row.map((x) => element("td", "", x))));
  const made = element(
    "div",
    "term",
    element("span", "role", item.role),
    element("table", item.look, ...rows),
    element("span", "name", item.name),
  );
  made.dataset.role = item.role;
  return made;
}

function explain(step) {
  for (const field of ["phase", "title", "story"]) byId(field).textContent = step[field];
  const lines = step.lines.map((line) => element("div", "line", ...line.map(term)));
  byId("lines").replaceChildren(...lines, step.more ? `and ${step.more} more` : "");
}

// A card's gradient: blank at first, in italics while it grows, and coloured once it is complete.
function showGradient(id) {
  const cell = byId(`a_${id}-grad`);
  if (!cell) return;
  const additions = addedAt[id] ?? [steps.length - 1];
  const latest = additions.findLast((index) => index <= at);
  const complete = latest === additions.at(-1);
  const soFar = steps[latest]?.totals[id];
  cell.classList.toggle("unknown", !complete && !soFar);
  cell.classList.toggle("partial", !complete);
  const text = cell.querySelector("text");
  text.dataset.final ??= text.textContent;
  text.textContent = !complete && soFar ? soFar : text.dataset.final;
}

function show(index) {
  at = Math.max(0, Math.min(steps.length - 1, index));
  const step = steps[at];
  const ahead = (id) => computedAt[id] > at;
  for (const node of nodes) {
    node.classList.toggle("ahead", ahead(node.id));
    node.classList.toggle("now", node.id === step.box);
    byId(`a_${node.id}-data`)?.classList.toggle("unknown", ahead(node.id));
    showGradient(node.id);
  }
  const involved = step.box ? [byId(step.box)] : [];
  for (const edge of edges) {
    const [source, target] = edge.id.split("-");
    const now = target === step.box && (step.phase === "forward" || source in step.totals);
    edge.classList.toggle("ahead", ahead(target));
    edge.classList.toggle("now", now);
    if (now) involved.push(byId(source));
  }

  document.body.className = step.phase;
  explain(step);
  byId("counter").textContent = `${at} / ${steps.length - 1}`;
  byId("slider").value = at;
  byId("first").disabled = byId("back").disabled = at === 0;
  byId("last").disabled = byId("next").disabled = at === steps.length - 1;
  if (involved.length) follow(involved);
}

// Pan and zoom, by moving the SVG's viewBox.
const view = svg.viewBox.baseVal;
const whole = { x: view.x, y: view.y, width: view.width, height: view.height };
const READABLE = 1.1; // pixels to a point
const LARGEST_FIT = 2;
let chosen = false; // whether the reader has set the zoom
const scale = () => svg.getScreenCTM().a;

function pan(dx, dy) {
  const pixels = scale();
  view.x -= dx / pixels;
  view.y -= dy / pixels;
}

function centre(rectangle) {
  return { x: (rectangle.left + rectangle.right) / 2, y: (rectangle.top + rectangle.bottom) / 2 };
}

function zoom(factor, { x, y } = centre(svg.getBoundingClientRect())) {
  const fixed = new DOMPoint(x, y).matrixTransform(svg.getScreenCTM().inverse());
  factor = Math.max(0.02, Math.min(10, scale() * factor)) / scale();
  view.x = fixed.x - (fixed.x - view.x) / factor;
  view.y = fixed.y - (fixed.y - view.y) / factor;
  view.width /= factor;
  view.height /= factor;
}

function zoomByHand(...how) {
  chosen = true;
  zoom(...how);
}

function fit() {
  Object.assign(view, whole);
  if (scale() > LARGEST_FIT) zoom(LARGEST_FIT / scale());
}

// Bring the step's boxes into view, at a size that can be read. The first of them matters most.
function follow(boxes) {
  if (!chosen && scale() < READABLE) zoom(READABLE / scale());
  const frame = svg.getBoundingClientRect();
  const overhang = (low, high) => Math.max(0, low + 16) - Math.max(0, high + 16);
  for (const box of boxes.reverse()) {
    const { left, right, top, bottom } = box.getBoundingClientRect();
    pan(overhang(frame.left - left, right - frame.right), overhang(frame.top - top, bottom - frame.bottom));
  }
}

svg.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoomByHand(Math.exp(-event.deltaY / 500), event);
});
let dragged = null;
svg.addEventListener("pointerdown", (event) => {
  svg.setPointerCapture(event.pointerId);
  dragged = event;
});
svg.addEventListener("pointermove", (event) => {
  if (dragged?.pointerId !== event.pointerId) return;
  pan(event.x - dragged.x, event.y - dragged.y);
  dragged = event;
});
svg.addEventListener("lostpointercapture", () => (dragged = null));

// Each button's id, its keys, and what it does.
const controls = [
  ["first", ["Home"], () => show(0)],
  ["back", ["ArrowLeft"], () => show(at - 1)],
  ["next", ["ArrowRight"], () => show(at + 1)],
  ["last", ["End"], () => show(Infinity)],
  ["in", ["+", "="], () => zoomByHand(1.3)],
  ["out", ["-"], () => zoomByHand(1 / 1.3)],
  ["fit", ["0"], () => (fit(), (chosen = true))],
];
for (const [id, keys, action] of controls) {
  byId(id).addEventListener("click", action);
  addEventListener("keydown", (event) => {
    if (!keys.includes(event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
}
byId("slider").max = steps.length - 1;
byId("slider").addEventListener("input", (event) => show(event.target.valueAsNumber));

// The panel takes the height of its tallest step, so that the graph stays still.
new ResizeObserver(() => {
  const panel = document.querySelector("section");
  panel.style.height = "";
  const heights = steps.map((step) => (explain(step), panel.offsetHeight));
  panel.style.height = `${Math.max(...heights)}px`;
  if (!chosen) fit();
  show(at);
}).observe(document.body);
show(0);
