// Drawing a new shape: by a drag, or a click at a time.
import { camera } from "./camera.js";
import { add } from "./edits.js";
import { apart, area, between, mapped, minus, rectangle } from "./geometry.js";
import { house } from "./houses.js";
import { HINTS } from "./kinds.js";
import { say } from "./messages.js";
import { state, tell } from "./state.js";

export const SLOP = 4; // screen pixels within which two places are the same
const DOUBLE_CLICK = 500; // milliseconds
let points = [];
let closed = {}; // where and when a ring was last closed: a second click there begins nothing

/** What some points make with the present tool, if anything. */
function shapeOf(ring) {
  const kind = state.tool;
  const shape = (form) => mapped({ kind, form, rings: [ring] }, (point) => point);
  if (ring.length === 1) return { trees: shape("point"), building: house(ring[0]) }[kind];
  if (kind === "street" || (ring.length === 2 && kind in state.site.widths)) return shape("line");
  return area(shape("area")) >= 1 ? shape("area") : undefined;
}

export function dragged(from, to) {
  if (state.tool === "street") return [from, to];
  return rectangle(between(from, to), minus(to, from).map(Math.abs));
}

export function preview(ring) {
  const form = ring.length > 2 && state.tool !== "street" ? "area" : "line";
  const width = state.site.widths[state.tool] ?? 0;
  tell("marks", { draft: { kind: state.tool, form, rings: [ring], width } });
}

export const isSketching = () => points.length > 0;
export const hover = (point) => isSketching() && preview([...points, point]);

export function cancel() {
  points = [];
  tell("marks", { draft: null });
}

export function finish(ring = points) {
  if (!ring.length) return;
  const shape = shapeOf(ring);
  cancel();
  if (shape) add([shape]);
  else say(`That is too small to be a shape. ${HINTS[state.tool]}`);
}

/** A click on the last point or on the first ends the shape, and so a double-click does. */
export function click(point) {
  const isAt = (other) => other && apart(point, other) * camera.zoom < 2 * SLOP;
  if (isAt(closed.at) && Date.now() - closed.time < DOUBLE_CLICK) return;
  if (isAt(points.at(-1))) return finish();
  if (points.length > 2 && isAt(points[0])) {
    closed = { at: point, time: Date.now() };
    return finish(state.tool === "street" ? [...points, points[0]] : points);
  }
  points.push(point);
  hover(point);
}

export function takeBack() {
  points.pop();
  if (isSketching()) preview(points);
  else cancel();
}

/** A shape that is half drawn is kept, if it is a shape yet. */
export function useTool(tool) {
  if (points.length > 1) finish();
  cancel();
  tell("marks", { tool });
}
