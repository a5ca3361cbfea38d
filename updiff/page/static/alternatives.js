// The same plan with four seeds, side by side.
import { view, visible } from "./camera.js";
import { $, button, html, svg } from "./dom.js";
import { clear, show } from "./imagery.js";
import { attempt } from "./messages.js";
import { generate, update } from "./results.js";
import { commit, on, state } from "./state.js";

const COUNT = 4;
let round = null; // the cells that are being filled

function stop() {
  round = null;
  for (const image of $("alternatives").querySelectorAll("image")) clear(image);
}

export function compare(open) {
  stop();
  $("alternatives").replaceChildren();
  $("alternatives").hidden = !open;
  $("compare").setAttribute("aria-pressed", open);
  if (open) update();
}

function cell(seed) {
  const [photo, result] = [0, 1].map(() => svg("image", { preserveAspectRatio: "none" }));
  const label = html("span", {}, `Seed ${seed}: waiting…`);
  const choose = () => {
    compare(false);
    commit({ seed });
  };
  const picture = svg("svg", { viewBox: view().flat().join(" ") }, photo, result);
  const element = button({ "aria-pressed": seed === state.plan.seed }, choose, picture, label);
  return { seed, photo, result, label, element };
}

async function fill() {
  stop();
  const cells = Array.from({ length: COUNT }, (_, n) => cell(state.plan.seed + n));
  const box = visible();
  round = cells;
  $("alternatives").replaceChildren(...cells.map(({ element }) => element));
  try {
    await Promise.all(cells.map(({ photo }) => show(photo, box)));
    for (const { seed, result, label } of cells) {
      if (round !== cells) return;
      await show(result, box, await generate({ seed }));
      label.textContent = `Seed ${seed}`;
    }
  } catch (error) {
    if (round === cells) throw error;
  }
}

on("plan", stop);
on("result", () => $("alternatives").hidden || attempt(fill));
$("compare").onclick = () => compare($("alternatives").hidden);
