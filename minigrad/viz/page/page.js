// Plays the steps that steps.py recorded. No number is computed here, and all text is set as text.
"use strict";

const byId = (id) => document.getElementById(id);
const { steps, tables } = JSON.parse(byId("data").textContent);
const svg = document.querySelector("svg");
const nodes = [...svg.querySelectorAll(".node")];
const edges = [...svg.querySelectorAll(".edge")];
const panel = document.querySelector("section");
const dialog = document.querySelector("dialog");
let at = 0;

// For each box: the step that computes it, and the steps that add to its gradient.
const computedAt = {};
const addedAt = {};
const FIRST_LINES = 300; // of a step. A button adds the rest.
steps.forEach((step, index) => {
  if (step.phase === "forward") computedAt[step.box] = index;
  for (const id in step.totals) (addedAt[id] ??= []).push(index);
});

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function button(text, action) {
  return Object.assign(element("button", "", text), { onclick: action });
}

const cells = (tag, texts) => texts.map((text) => element(tag, "", text));

function openArray({ name, caption, table }) {
  const rows = tables[table].split("\n").map((row) => row.split(" "));
  const head = element("tr", "", ...cells("th", ["", ...rows[0].keys()]));
  const body = rows.map((row, i) => element("tr", "", ...cells("th", [i]), ...cells("td", row)));
  byId("opened").textContent = name;
  byId("caption").textContent = caption;
  byId("numbers").replaceChildren(element("table", "", head, ...body));
  pause();
  dialog.showModal();
}

function term(item) {
  if (typeof item === "string") return element("span", "sign", item);
  const rows = item.rows.map((row) => element("tr", "", ...cells("td", row)));
  const value = element("div", "value", element("table", item.look, ...rows));
  if (item.formula) value.prepend(element("span", "formula", `${item.formula} = `));
  if ("table" in item) value.append(button("Open", () => openArray(item)));
  const made = element("div", "term", element("span", "role", item.role), value, element("span", "name", item.name));
  made.dataset.role = item.role;
  return made;
}

function addLines(lines) {
  const made = lines.map(({ kind, items }) =>
    kind === "heading" || kind === "note"
      ? element("div", kind, ...items)
      : element("div", `line ${kind}`, ...items.map(term)),
  );
  // A heading keeps its lines together, and such groups stand side by side where there is room.
  let group = byId("lines");
  for (const line of made) {
    if (line.matches(".heading")) group = byId("lines").appendChild(element("div", "group"));
    group.append(line);
  }
  // A line that is too wide shrinks a little. An equation that is still too wide runs downward.
  const room = made.map((line) => line.clientWidth / line.scrollWidth);
  made.forEach((line, i) => {
    if (room[i] < 0.8 && line.matches(".equation")) line.classList.add("stacked");
    else if (room[i] < 1) line.style.fontSize = `${Math.max(0.65, room[i] - 0.04)}rem`;
  });
}

function explain(step) {
  for (const field of ["phase", "title", "story"]) byId(field).textContent = step[field];
  byId("lines").replaceChildren();
  addLines(step.lines.slice(0, FIRST_LINES));
  const rest = step.lines.slice(FIRST_LINES);
  const more = button(`Show ${rest.length} more`, () => (more.remove(), addLines(rest)));
  if (rest.length) byId("lines").append(more);
  panel.scrollTop = 0;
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
  for (const edge of edges) {
    const [source, target] = edge.id.split("-");
    const now = target === step.box && (step.phase === "forward" || source in step.totals);
    edge.classList.toggle("ahead", ahead(target));
    edge.classList.toggle("now", now);
  }

  document.body.className = step.phase;
  explain(step);
  byId("counter").textContent = `${at} / ${steps.length - 1}`;
  byId("slider").value = at;
  byId("first").disabled = byId("back").disabled = at === 0;
  byId("last").disabled = byId("next").disabled = at === steps.length - 1;
  follow(step.box ?? steps[at ? at - 1 : 1]?.box);
}

// The camera: the point of the drawing that is in the middle, and the pixels to one of its units.
const CARD_TEXT = 11; // in those units
const { x, y, width, height } = svg.viewBox.baseVal;
const whole = { left: x, top: y, right: x + width, bottom: y + height };
const frame = () => svg.parentNode.getBoundingClientRect();
const inDrawing = (x, y) => new DOMPoint(x, y).matrixTransform(svg.getScreenCTM().inverse());
// The scale at which a card's text is this many times as large as the page's.
const textOf = (size) => (size * parseFloat(getComputedStyle(document.body).fontSize)) / CARD_TEXT;
let camera, glide;

function look(next) {
  cancelAnimationFrame(glide);
  camera = next;
  const [width, height] = [frame().width / camera.scale, frame().height / camera.scale];
  svg.setAttribute("viewBox", `${camera.x - width / 2} ${camera.y - height / 2} ${width} ${height}`);
}

function glideTo(goal) {
  if (!camera || matchMedia("(prefers-reduced-motion)").matches) return look(goal);
  const [from, start] = [camera, performance.now()];
  (function advance() {
    const part = Math.min(1, (performance.now() - start) / 250);
    const mix = (key) => from[key] + (goal[key] - from[key]) * part * (2 - part);
    look({ x: mix("x"), y: mix("y"), scale: mix("scale") });
    if (part < 1) glide = requestAnimationFrame(advance);
  })();
}

function extent(id) {
  const outline = byId(id).querySelector("path, polygon").getBoundingClientRect();
  const [a, b] = [inDrawing(outline.left, outline.top), inDrawing(outline.right, outline.bottom)];
  return { left: a.x, top: a.y, right: b.x, bottom: b.y };
}

// The camera that has these rectangles in the middle, as large as they fit.
function framing(rectangles, largest = textOf(1.4)) {
  const [left, top] = ["left", "top"].map((side) => Math.min(...rectangles.map((r) => r[side])));
  const [right, bottom] = ["right", "bottom"].map((side) => Math.max(...rectangles.map((r) => r[side])));
  const scale = Math.min((frame().width - 16) / (right - left), (frame().height - 16) / (bottom - top));
  return { x: (left + right) / 2, y: (top + bottom) / 2, scale: Math.max(0.01, Math.min(scale, largest)) };
}

// Show the whole graph if it can be read so. Otherwise a box, and as many of its inputs as can be.
function follow(id) {
  const legible = textOf(0.75);
  if (!id || framing([whole]).scale >= legible) return glideTo(framing([whole]));
  const shown = [extent(id)];
  const inputs = edges.filter((edge) => edge.id.endsWith(`-${id}`)).map((edge) => extent(edge.id.split("-")[0]));
  const distance = (r) => Math.hypot(r.left - shown[0].left, r.top - shown[0].top);
  for (const input of inputs.sort((a, b) => distance(a) - distance(b))) {
    if (framing([...shown, input]).scale >= legible) shown.push(input);
  }
  glideTo(framing(shown, textOf(1)));
}

function zoom(factor, point) {
  const scale = Math.max(0.01, Math.min(20, camera.scale * factor));
  const fixed = point ? inDrawing(point.x, point.y) : camera;
  const nearer = (key) => fixed[key] + ((camera[key] - fixed[key]) * camera.scale) / scale;
  look({ x: nearer("x"), y: nearer("y"), scale });
}

svg.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoom(Math.exp(-event.deltaY / (event.ctrlKey ? 100 : 500)), event); // a touchpad's pinch sets ctrlKey
});

// One pointer drags. Two also zoom, by how far they spread.
const pointers = new Map();
function grip() {
  const [a, b = a] = pointers.values();
  return { x: (a.x + b.x) / 2, y: (a.y + b.y) / 2, spread: Math.hypot(a.x - b.x, a.y - b.y) };
}
svg.addEventListener("pointerdown", (event) => {
  svg.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, event);
});
svg.addEventListener("pointermove", (event) => {
  if (!pointers.has(event.pointerId)) return;
  const before = grip();
  pointers.set(event.pointerId, event);
  const after = grip();
  const moved = (key) => camera[key] - (after[key] - before[key]) / camera.scale;
  look({ x: moved("x"), y: moved("y"), scale: camera.scale });
  if (before.spread && after.spread) zoom(after.spread / before.spread, after);
});
for (const end of ["pointerup", "pointercancel"]) svg.addEventListener(end, (event) => pointers.delete(event.pointerId));

// Playing. At the first speed, a step lasts long enough to be read.
const SPEEDS = [1, 2, 4, 8, 0.5];
let speed = 0;
let timer = null;

function pause() {
  clearInterval(timer);
  timer = null;
  byId("play").textContent = "Play";
}

function play() {
  pause();
  byId("play").textContent = "Pause";
  timer = setInterval(advance, 1600 / SPEEDS[speed]);
  at === steps.length - 1 ? show(0) : advance();
}

function advance() {
  show(at + 1);
  if (at === steps.length - 1) pause();
}

function changeSpeed() {
  speed = (speed + 1) % SPEEDS.length;
  byId("speed").textContent = `${SPEEDS[speed]}×`;
  if (timer) play();
}

function go(index) {
  pause();
  show(index);
}

const scrollPanel = (direction) => panel.scrollBy(0, (direction * panel.clientHeight) / 2);

// Each control's button, if it has one, its keys, and what it does.
const controls = [
  ["first", ["Home"], () => go(0)],
  ["back", ["ArrowLeft", "PageUp"], () => go(at - 1)],
  ["next", ["ArrowRight", "PageDown"], () => go(at + 1)],
  ["last", ["End"], () => go(Infinity)],
  ["play", [" "], () => (timer ? pause() : play())],
  ["speed", ["s", "S"], changeSpeed],
  [null, ["ArrowUp"], () => scrollPanel(-1)],
  [null, ["ArrowDown"], () => scrollPanel(1)],
  ["in", ["+", "="], () => zoom(1.3)],
  ["out", ["-"], () => zoom(1 / 1.3)],
  ["fit", ["0"], () => glideTo(framing([whole]))],
];
for (const [id, keys, action] of controls) {
  byId(id)?.addEventListener("click", action);
  addEventListener("keydown", (event) => {
    if (!keys.includes(event.key) || event.ctrlKey || event.metaKey || event.altKey || dialog.open) return;
    event.preventDefault();
    action();
  });
}
byId("slider").max = steps.length - 1;
byId("slider").addEventListener("input", (event) => go(event.target.valueAsNumber));

new ResizeObserver(() => show(at)).observe(document.body);
show(0);
