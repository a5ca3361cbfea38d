// The keyboard.
import { compare } from "./alternatives.js";
import { camera, fit, pan, zoom } from "./camera.js";
import { $ } from "./dom.js";
import { alter, duplicate, line, remove, turn } from "./edits.js";
import { rectangle, shifted, times } from "./geometry.js";
import { KINDS } from "./kinds.js";
import { dismiss } from "./messages.js";
import { abandon } from "./pointer.js";
import * as sketch from "./sketch.js";
import { redo, state, tell, undo } from "./state.js";

const DEGREE = Math.PI / 180;

function arrow(direction, event) {
  if (state.chosen.length)
    alter((shape) => shifted(shape, times(direction, event.shiftKey ? 10 : 1)));
  else pan(times(direction, 80 / camera.zoom));
}

/** Finish the shape or, with none begun, put one in the middle of the view. */
function enter() {
  if (sketch.isSketching() || state.tool === "select") return sketch.finish();
  const box = rectangle(camera.centre, [60, 40]);
  const ring = { building: [camera.centre], street: box.slice(0, 2) }[state.tool];
  sketch.finish(ring ?? box);
}

function leave() {
  if (!state.draft && !state.dragged) tell("marks", { chosen: [], tool: "select" });
  abandon();
  dismiss();
  compare(false);
}

function next(event) {
  const count = state.plan.shapes.length;
  const index = (state.chosen[0] ?? -1) + (event.shiftKey ? count - 1 : 1);
  if (count) tell("marks", { chosen: [(index + count) % count] });
}

const erase = () => (sketch.isSketching() ? sketch.takeBack() : remove());
const tools = Object.entries(KINDS).map(([kind, { key }]) => [
  key,
  () => $(`tool-${kind}`).click(),
]);

const PLAIN = {
  ...Object.fromEntries(tools),
  v: () => sketch.useTool("select"),
  l: line,
  n: next,
  h: () => $("show").click(),
  r: (event) => turn((event.shiftKey ? -5 : 5) * DEGREE),
  arrowleft: (event) => arrow([-1, 0], event),
  arrowright: (event) => arrow([1, 0], event),
  arrowup: (event) => arrow([0, -1], event),
  arrowdown: (event) => arrow([0, 1], event),
  delete: erase,
  backspace: erase,
  enter,
  escape: leave,
  "+": () => zoom(1.5),
  "=": () => zoom(1.5),
  "-": () => zoom(1 / 1.5),
  0: fit,
};

const WITH_CONTROL = {
  z: (event) => (sketch.isSketching() ? sketch.takeBack : event.shiftKey ? redo : undo)(),
  y: redo,
  d: duplicate,
  a: () => tell("marks", { chosen: [...state.plan.shapes.keys()] }),
};

function belongsToControl({ target, key }) {
  if (target.matches("input[type=number], select")) return true;
  if (target.matches("input[type=range]")) return key.startsWith("Arrow");
  return target.matches("button") && key === "Enter" && !sketch.isSketching();
}

document.onkeydown = (event) => {
  const action = (event.ctrlKey || event.metaKey ? WITH_CONTROL : PLAIN)[event.key.toLowerCase()];
  if (!action || !state.site || event.altKey || belongsToControl(event)) return;
  event.preventDefault();
  action(event);
};
