// Lining a street with houses.
import {
  apart,
  between,
  edges,
  heading,
  holds,
  length,
  mapped,
  near,
  plus,
  rectangle,
  turned,
} from "./geometry.js";
import { extent, widthOf } from "./state.js";

// In metres, as in the suburbs that the bundled model learnt from.
const SIZE = [14, 19];
const PITCH = 18.5;
const SETBACK = 9.5; // from the kerb
const GAP = 2; // the least, to anything else
const OBSTACLES = ["building", "street", "water", "trees", "protect"];

export const house = (centre, angle = 0) =>
  mapped({ kind: "building", form: "area", rings: [rectangle(centre, SIZE, angle)] }, (p) => p);

/** Evenly spaced points along a line, each with its heading there. */
function* stations(street) {
  const total = length(street);
  const count = Math.floor((total - SIZE[0]) / PITCH) + 1;
  let next = (total - (count - 1) * PITCH) / 2;
  let left = count;
  for (const [from, to] of edges(street)) {
    const span = apart(from, to);
    for (; left > 0 && next < span; next += PITCH, left -= 1) {
      yield [between(from, to, next / span), heading(from, to)];
    }
    next -= span;
  }
}

function fits(candidate, shapes) {
  const plots = shapes.filter(({ kind }) => kind === "boundary");
  const allowed = (point) =>
    point.every((value, axis) => value >= 0 && value <= extent()[axis]) &&
    (!plots.length || plots.some((plot) => holds(plot, point)));
  const blocks = (shape) =>
    OBSTACLES.includes(shape.kind) && near(candidate, shape, GAP + widthOf(shape) / 2);
  return candidate.rings[0].every(allowed) && !shapes.some(blocks);
}

/** Houses on both sides of some streets, wherever the plan's `shapes` leave room. */
export function housesAlong(streets, shapes) {
  const houses = [];
  for (const street of streets) {
    const out = widthOf(street) / 2 + SETBACK + SIZE[1] / 2;
    for (const [point, angle] of stations(street)) {
      for (const side of [-out, out]) {
        const candidate = house(plus(point, turned([0, side], angle)), angle);
        if (fits(candidate, [...shapes, ...houses])) houses.push(candidate);
      }
    }
  }
  return houses;
}
