// The plan on the map: its shapes, and over them the selection, its handles and its dimensions.
import { camera } from "./camera.js";
import { $, figure, svg } from "./dom.js";
import { area, frame, length, plus, turned } from "./geometry.js";
import { KINDS } from "./kinds.js";
import { on, selection, shown, state, widthOf } from "./state.js";

const MAX_VERTICES = 40; // more than this, as a traced mask has, would bury the shape in handles
const elements = new WeakMap(); // by shape, so that a drag redraws only what it moves
let drawn;

function pathOf({ rings, form }) {
  const end = { area: "Z", line: "", point: "h0" }[form];
  return rings.map((ring) => `M${ring.join("L")}${end}`).join("");
}

function element(shape) {
  const d = pathOf(shape);
  const body = svg("path", { d, class: "body", "stroke-width": widthOf(shape) });
  const outline = svg("path", { d, class: "outline" });
  const group = svg("g", { class: `shape ${shape.kind} ${shape.form}` }, body, outline);
  group.style.setProperty("--colour", KINDS[shape.kind].colour);
  return group;
}

function drawShapes() {
  if (drawn === shown()) return;
  drawn = shown();
  const layers = Object.values(KINDS).map(() => svg("g"));
  for (const [index, shape] of drawn.entries()) {
    if (!elements.has(shape)) elements.set(shape, element(shape));
    const group = elements.get(shape);
    group.dataset.index = index;
    group.classList.toggle("left-out", !state.site.kinds.includes(shape.kind));
    layers[KINDS[shape.kind].order - 1].append(group);
  }
  $("shapes").replaceChildren(...layers);
}

/** An element at a point of the site, whose own units are the screen's pixels. */
const pinned = (point, child) =>
  svg("g", { transform: `translate(${point}) scale(${1 / camera.zoom})` }, child);

function dimensions(shape) {
  const { size, corners } = frame([shape]);
  const metres = (value) => figure(value, 1);
  const text = {
    area: () => `${size.map(metres).join(" × ")} m · ${figure(area(shape))} m²`,
    line: () => `${metres(length(shape))} m, ${metres(widthOf(shape))} m wide`,
    point: () => `${metres(widthOf(shape))} m`,
  }[shape.form]();
  const lowest = Math.max(...corners.map((corner) => corner[1])) + widthOf(shape) / 2;
  const at = [(corners[0][0] + corners[2][0]) / 2, lowest];
  return pinned(at, svg("text", { class: "dimension", y: 22 }, text));
}

function handles(shapes) {
  const { centre, size, angle, corners } = frame(shapes);
  const [shape, ...others] = shapes;
  const points = shape.rings[0];
  const handle = (role, radius) => (point, n) =>
    pinned(point, svg("circle", { class: "handle", r: radius, "data-role": role, "data-n": n }));
  const out = size[1] / 2 + widthOf(shape) / 2 + 22 / camera.zoom;
  const turn = handle("turn", 6)(plus(centre, turned([0, -out], angle)), 0);
  if (others.length) return [turn];
  if (shape.form === "point") return [];
  const isBox = points.length === 4 && area(shape) > 0.999 * size[0] * size[1];
  const vertices = isBox || points.length > MAX_VERTICES ? [] : points.map(handle("vertex", 4));
  return [turn, ...(shape.form === "area" ? corners.map(handle("corner", 5)) : []), ...vertices];
}

function drawMarks() {
  const { draft, marquee, tool } = state;
  const chosen = selection();
  const outlined = marquee ? [...chosen, { form: "area", rings: [marquee] }] : chosen;
  const marks = outlined.map((shape) => svg("path", { d: pathOf(shape), class: "chosen" }));
  if (draft) marks.push(element(draft), dimensions(draft));
  else if (chosen.length === 1) marks.push(dimensions(chosen[0]));
  if (chosen.length && tool === "select") marks.push(...handles(chosen));
  $("marks").replaceChildren(...marks);
  $("map").classList.toggle("selecting", tool === "select");
}

on("plan marks", drawShapes);
on("plan marks camera", drawMarks);
$("show").onchange = () => $("map").classList.toggle("unseen", !$("show").checked);
