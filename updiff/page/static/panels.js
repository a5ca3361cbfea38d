// What surrounds the map: the tools, the totals, the seed and the pixel size.
import { $, button, figure, html } from "./dom.js";
import { area, length, sum } from "./geometry.js";
import { HINTS, KINDS } from "./kinds.js";
import { attempt, dismiss } from "./messages.js";
import { resized } from "./sites.js";
import { useTool } from "./sketch.js";
import { commit, extent, on, redo, shown, state, undo } from "./state.js";

const TOOLS = { select: { name: "Select", key: "v", colour: "white" }, ...KINDS };

for (const [tool, { name, key, colour }] of Object.entries(TOOLS)) {
  const swatch = html("i");
  swatch.style.setProperty("--colour", colour);
  const use = () => {
    useTool(tool);
    if (!$("show").checked) $("show").click();
    $("map").focus();
  };
  const shortcut = html("kbd", {}, key.toUpperCase());
  $("tools").append(button({ id: `tool-${tool}` }, use, swatch, name, shortcut));
}

function drawTools() {
  for (const tool of Object.keys(TOOLS)) {
    // With any model, a street is a line to set houses along.
    const usable = ["select", "street", ...state.site.kinds].includes(tool);
    const element = $(`tool-${tool}`);
    element.disabled = !usable;
    element.title = usable ? HINTS[tool] : "This model has not learnt this kind.";
    element.setAttribute("aria-pressed", tool === state.tool);
  }
  $("hint").textContent = HINTS[state.tool];
  $("undo").disabled = !state.past.length;
  $("redo").disabled = !state.future.length;
  $("welcome").hidden = Boolean(state.plan.shapes.length || state.draft);
}

function drawTotals() {
  const buildings = shown().filter(({ kind }) => kind === "building");
  const streets = shown().filter(({ kind, form }) => kind === "street" && form === "line");
  $("houses").textContent = figure(buildings.length);
  $("floor").textContent = `${figure(sum(buildings.map(area)))} m²`;
  $("streets").textContent = `${figure(sum(streets.map(length)))} m`;
}

function drawLeftOut() {
  const { kinds, roofs } = state.site;
  const unknown = new Set(
    shown()
      .map(({ kind }) => kind)
      .filter((kind) => !kinds.includes(kind)),
  );
  if (!roofs && shown().some(({ roof }) => roof)) unknown.add("roof colours");
  $("left-out").hidden = !unknown.size;
  $("left-out").textContent =
    `Kept in the plan but left out of the picture, since this model has not learnt them: ${[...unknown].join(", ")}.`;
}

function drawSettings() {
  const { seed, pixel, source } = state.plan;
  $("seed").value = seed;
  $("metres").value = Number(Math.max(...pixel).toPrecision(4));
  $("extent").textContent = `${extent()
    .map((side) => figure(side))
    .join(" × ")} m; pixel size ${source}`;
  $("save-result").textContent = `Save result as ${state.site.tiff ? "GeoTIFF" : "PNG"}`;
}

/** A field that goes back to the plan's value if what is typed is refused. */
function setting(id, change) {
  $(id).onchange = async () => {
    dismiss();
    await attempt(async () => commit(await change($(id).value ? $(id).valueAsNumber : null)));
    drawSettings();
  };
}

setting("metres", resized);
setting("seed", (seed) => {
  if (Number.isSafeInteger(seed) && seed >= 0) return { seed };
  throw new Error("The seed must be a whole number from 0 up.");
});
$("undo").onclick = undo;
$("redo").onclick = redo;
for (const draw of [drawTools, drawTotals, drawLeftOut]) on("plan marks", draw);
on("plan", drawSettings);
