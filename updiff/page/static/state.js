// All that the page shows. A plan is never changed in place, so an old one is a step of Undo.
import { mapped } from "./geometry.js";

export const state = {
  site: null, // as the server describes it
  plan: null, // { shapes, seed, metres: the pixel size if it was given, pixel, source }
  past: [],
  future: [],
  chosen: [], // indices of shapes
  tool: "street",
  draft: null, // a shape that is being drawn
  dragged: null, // all the shapes, while some are being dragged
  marquee: null, // the corners of a selection that is being dragged out
};

const listeners = {};

/** Topics: site, plan, edit (a plan changed in this tab), marks, camera, result. */
export function on(topics, listener) {
  for (const topic of topics.split(" ")) listeners[topic] = [...(listeners[topic] ?? []), listener];
}

export function tell(topic, changes = {}) {
  Object.assign(state, changes);
  for (const listener of listeners[topic] ?? []) listener();
}

export const shown = () => state.dragged ?? state.plan.shapes;
export const selection = (shapes = shown()) => state.chosen.map((index) => shapes[index]);
export const extent = () => state.site.size.map((side, axis) => side * state.plan.pixel[axis]);
export const widthOf = (shape) =>
  shape.form === "area" ? 0 : (shape.width ?? state.site.widths[shape.kind]);
export const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

function edited(changes) {
  tell("plan", { dragged: null, ...changes });
  tell("edit");
}

export function commit(changes, chosen = state.chosen) {
  const plan = { ...state.plan, ...changes };
  if (same(plan, state.plan)) tell("marks", { chosen, dragged: null });
  else edited({ plan, chosen, past: [...state.past, state.plan], future: [] });
}

export function undo() {
  const { plan, past, future } = state;
  if (!past.length) return;
  edited({ plan: past.at(-1), past: past.slice(0, -1), future: [plan, ...future], chosen: [] });
}

export function redo() {
  const { plan, past, future } = state;
  if (!future.length) return;
  edited({ plan: future[0], past: [...past, plan], future: future.slice(1), chosen: [] });
}

/** The plan at the site's pixel size. Each shape stays over the same part of the photograph. */
export function fitted(plan, { pixel, source }) {
  const scaled = (point) => point.map((value, axis) => (value * pixel[axis]) / plan.pixel[axis]);
  const shapes = same(pixel, plan.pixel) ? plan.shapes : plan.shapes.map((s) => mapped(s, scaled));
  return { ...plan, shapes, pixel, source };
}
