// Opening sites and plans, and saving the plan, the result and a sheet.
import { address, ask } from "./api.js";
import { visible } from "./camera.js";
import { $, counted, html } from "./dom.js";
import { apart } from "./geometry.js";
import { attempt, dismiss, say } from "./messages.js";
import { openSite, resized } from "./sites.js";
import { commit, state } from "./state.js";

const MAX_UPLOAD = 128 * 2 ** 20; // the server's limit, past which it does not read the request

function alike(a, b) {
  if (a.kind !== b.kind || a.rings[0].length !== b.rings[0].length) return false;
  return a.rings[0].every((point, n) => apart(point, b.rings[0][n]) < 0.01);
}

/** Add a file's shapes to the plan. One that is there already is replaced, not doubled. */
async function addPlan(name, { shapes, far, metres, seed }) {
  const plan = await resized(metres);
  const rescaled = metres === state.plan.metres ? "" : ` It sets the pixel size to ${metres} m.`;
  const others = plan.shapes.filter((old) => !shapes.some((shape) => alike(shape, old)));
  commit({ ...plan, shapes: [...others, ...shapes], seed: seed ?? plan.seed }, []);
  const lost = far ? ` Left out, far from the site: ${counted(far, "feature")}.` : "";
  say(`Read ${counted(shapes.length, "shape")} from ${name}.${rescaled}${lost}`);
}

function open(files, as) {
  if (!files.length) return;
  const names = files.map(({ name }) => name).join(", ");
  attempt(async (answers) => {
    const body = new Blob(files);
    if (body.size > MAX_UPLOAD) {
      const remedy = "name it when you start the page: python sample.py --serve --pre FILE";
      throw new Error(`${names}: an upload is limited to 128 MiB; ${remedy}`);
    }
    say(`Reading ${names}…`);
    const listing = JSON.stringify(files.map(({ name, size }) => [name, size]));
    const found = await ask("/open", { files: listing, as, ...answers }, body);
    dismiss();
    await (found.site ? openSite(found.site, answers) : addPlan(names, found));
  });
}

async function save(what) {
  const stem = state.site.name.replace(/\.[^.]*$/, "");
  say(`Making the ${what}…`);
  const { file, suffix } = await ask("/export", { what, ...visible() }, JSON.stringify(state.plan));
  const download = `${stem}-${what}${suffix}`;
  html("a", { href: address("/file", { file }), download }).click();
  say(`Saved ${download} with your downloads.`);
}

for (const as of ["site", "plan"]) {
  const input = $(`${as}-file`);
  $(`open-${as}`).onclick = () => input.click();
  input.onchange = () => {
    open([...input.files], as);
    input.value = "";
  };
}
for (const what of ["plan", "result", "sheet"]) {
  $(`save-${what}`).onclick = () => attempt(() => save(what));
}
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  open([...event.dataTransfer.files]);
};
