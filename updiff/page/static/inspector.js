// The fields of the chosen shapes.
import { $, counted, html } from "./dom.js";
import { alter, chosenStreets, duplicate, line, remove, turn } from "./edits.js";
import { frame, length, stretched } from "./geometry.js";
import { KINDS, MAX_WIDTH } from "./kinds.js";
import { say } from "./messages.js";
import { on, selection, state, widthOf } from "./state.js";

const DEGREE = Math.PI / 180;
const MAX_SIZE = 100_000; // metres

function canBe(shape, kind) {
  const forms = { area: true, line: kind in state.site.widths, point: kind === "trees" };
  return forms[shape.form] && (kind === shape.kind || state.site.kinds.includes(kind));
}

function sized(shape, axis, metres) {
  const { centre, size, angle } = frame([shape]);
  return stretched(shape, centre, angle, [1, 1].with(axis, metres / size[axis]));
}

// What each field shows of a shape (undefined where it does not apply), and how it changes one.
const SIZES = {
  length: {
    read: (shape) => (shape.form === "line" ? length(shape) : undefined),
    write(shape, metres) {
      const factor = metres / length(shape);
      return stretched(shape, shape.rings[0][0], 0, [factor, factor]);
    },
  },
  width: {
    read: (shape) => (shape.form === "area" ? frame([shape]).size[0] : widthOf(shape)),
    write: (shape, width) => (shape.form === "area" ? sized(shape, 0, width) : { ...shape, width }),
  },
  depth: {
    read: (shape) => (shape.form === "area" ? frame([shape]).size[1] : undefined),
    write: (shape, metres) => sized(shape, 1, metres),
  },
};

/** Show the value that all share, or a blank; or hide the field if one has none. */
function fill(id, values) {
  const texts = new Set(values.map((value) => Number(value?.toFixed(1))));
  $(id).parentElement.hidden = texts.has(Number.NaN);
  $(id).value = texts.size === 1 && !texts.has(Number.NaN) ? [...texts][0] : "";
}

function draw() {
  const shapes = selection();
  const [first] = shapes;
  const name = shapes.length === 1 ? KINDS[first.kind].name : counted(shapes.length, "shape");
  $("chosen").textContent = first ? name : "Nothing is selected";
  $("inspector").hidden = !first;
  if (!first) return;
  for (const [id, { read }] of Object.entries(SIZES)) fill(id, shapes.map(read));
  fill("angle", [
    shapes.length > 1 || first.form === "point" ? undefined : frame(shapes).angle / DEGREE,
  ]);
  for (const option of $("kind").options)
    option.hidden = !shapes.every((s) => canBe(s, option.value));
  $("kind").value = shapes.every(({ kind }) => kind === first.kind) ? first.kind : "";
  const buildings = shapes.filter(({ kind }) => kind === "building");
  $("roof").parentElement.hidden = !buildings.some(({ roof }) => roof || state.site.roofs);
  $("roof").value = buildings[0]?.roof ?? "#808080";
  $("any-roof").disabled = !buildings.some(({ roof }) => roof);
  $("line").hidden = !chosenStreets().length;
}

for (const [id, { write }] of Object.entries(SIZES)) {
  $(id).onchange = () => {
    const metres = $(id).valueAsNumber;
    const most =
      id === "width" && selection().some((s) => s.form !== "area") ? MAX_WIDTH : MAX_SIZE;
    if (metres >= 0.5 && metres <= most) return alter((shape) => write(shape, metres));
    say(`The ${id} must be from 0.5 to ${most.toLocaleString("en")} m.`, true);
    draw();
  };
}
$("angle").onchange = () => {
  const angle = $("angle").valueAsNumber * DEGREE;
  if (Number.isFinite(angle)) turn(angle - frame(selection()).angle);
  else draw();
};

const roofed = (roof) => alter((shape) => (shape.kind === "building" ? { ...shape, roof } : shape));
$("roof").onchange = () => roofed($("roof").value);
$("any-roof").onclick = () => roofed(undefined);
$("kind").append(
  ...Object.entries(KINDS).map(([value, { name }]) => html("option", { value }, name)),
);
$("kind").onchange = () => alter((shape) => ({ ...shape, kind: $("kind").value, roof: undefined }));
$("line").onclick = line;
$("duplicate").onclick = duplicate;
$("delete").onclick = remove;
on("plan marks", draw);
