// A first look at a small edit: only the land round it is made, and shown until the whole is ready.
import { camera, windowOf } from "./camera.js";
import { $, svg } from "./dom.js";
import { between, bounds, minus, plus, rectangle } from "./geometry.js";
import { clear, show } from "./imagery.js";
import { extent, on, same, state, widthOf } from "./state.js";

const SHOWN = 20; // metres round the edit, which its garden may take
const MADE = 6; // and beyond those, so that the cut is out of sight
const LARGEST = 120; // metres across; a larger edit waits for the whole picture
const ENOUGH = 4; // shapes elsewhere; with fewer, the whole picture is as quick
const known = new WeakSet(); // plans that the server has made, and so has at once for Undo
let last = null; // the plan that the map shows

/** The map shows this plan, with no glimpse over it. */
export function shownWhole(plan) {
  last = plan;
  if (plan) known.add(plan);
  for (const image of $("glimpse").children) clear(image);
  $("glimpse").replaceChildren();
}

const widened = ([least, most], by) => [minus(least, [by, by]), plus(most, [by, by])];
const boundsOf = (shape) => widened(bounds(shape.rings[0]), widthOf(shape) / 2);
const ringOf = ([least, most]) => rectangle(between(least, most), minus(most, least));
const meet = (a, b) => [0, 1].every((axis) => a[0][axis] < b[1][axis] && b[0][axis] < a[1][axis]);

/** The bounds of the land that the edits since `last` can change, if they are to shapes alone. */
function edited(plan) {
  if (!last || !same({ ...last, shapes: 0 }, { ...plan, shapes: 0 })) return null;
  const changed = [...new Set(plan.shapes).symmetricDifference(new Set(last.shapes))];
  return changed.length ? widened(bounds(changed.flatMap(boundsOf)), SHOWN) : null;
}

/** `generate` takes changes to the plan. Nothing is shown once `isWanted` says no. */
export async function glimpse(generate, isWanted) {
  const { plan } = state;
  const land = edited(plan);
  if (!land || known.has(plan)) return;
  const [made, size] = [widened(land, MADE), minus(land[1], land[0])];
  const shapes = plan.shapes.filter((s) => s.kind === "boundary" || meet(boundsOf(s), made));
  const box = windowOf([land[0], size], camera.zoom * devicePixelRatio);
  if (Math.max(...size) > LARGEST || plan.shapes.length - shapes.length < ENOUGH) return;
  if (box.top >= box.bottom || box.left >= box.right) return; // off the site
  const site = widened([[0, 0], extent()], 2 * LARGEST); // so that it holds all that is made
  const rest = { kind: "protect", form: "area", rings: [site, made].map(ringOf) };
  const result = await generate({ shapes: [...shapes, rest] });
  const images = [0, 1].map(() => svg("image", { preserveAspectRatio: "none" }));
  await Promise.all([show(images[0], box), show(images[1], box, result)]);
  if (!isWanted()) return images.forEach(clear);
  $("glimpse").append(...images);
  $("map").classList.add("current"); // the status still says that it is updating
  last = plan;
}

on("site", () => shownWhole(null));
