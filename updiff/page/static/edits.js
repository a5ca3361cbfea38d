// What can be done to a plan. Each is one step of Undo.
import { counted } from "./dom.js";
import { frame, rotated, shifted, turned } from "./geometry.js";
import { housesAlong } from "./houses.js";
import { say } from "./messages.js";
import { commit, selection, state } from "./state.js";

/** All the shapes, with the chosen ones changed. */
export function withChosen(change) {
  const chosen = new Set(state.chosen);
  return state.plan.shapes.map((shape, index) => (chosen.has(index) ? change(shape) : shape));
}

export const alter = (change) => commit({ shapes: withChosen(change) });

export function add(shapes) {
  const all = state.plan.shapes;
  commit(
    { shapes: [...all, ...shapes] },
    shapes.map((_, n) => all.length + n),
  );
}

export function remove() {
  commit({ shapes: withChosen(() => null).filter(Boolean) }, []);
}

/** The copy stands beside the original, so that doing it again makes a row. */
export function duplicate() {
  if (!state.chosen.length) return;
  const { size, angle } = frame(selection());
  const beside = turned([Math.max(size[0], 4) + 4, 0], angle);
  add(selection().map((shape) => shifted(shape, beside)));
}

export function turn(angle) {
  if (!state.chosen.length) return;
  const { centre } = frame(selection());
  alter((shape) => rotated(shape, centre, angle));
}

export const chosenStreets = () =>
  selection().filter(({ kind, form }) => kind === "street" && form === "line");

export function line() {
  if (!chosenStreets().length) return say("Select a street to line it with houses.");
  const houses = housesAlong(chosenStreets(), state.plan.shapes);
  if (!houses.length) return say("There is no room for a house along this street.");
  add(houses);
  say(`Added ${counted(houses.length, "house")}.`);
}
