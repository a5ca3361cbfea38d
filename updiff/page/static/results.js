// Keeping the picture up to date with the plan, and saying when it is not.
import { ask } from "./api.js";
import { visible } from "./camera.js";
import { $ } from "./dom.js";
import { glimpse, shownWhole } from "./glimpse.js";
import { onRest, refreshPhoto, show } from "./imagery.js";
import { retract, say } from "./messages.js";
import { checkSite } from "./sites.js";
import { on, state, tell } from "./state.js";

const RETRY = 1500;
const GONE = 410;
const tab = crypto.randomUUID();
let turn = 0; // counts the updates; one that is overtaken stops
let result = null;
let complaint = "";
let timer;

function report(text, { current = false, working = false } = {}) {
  $("status").textContent = text;
  for (const id of ["status", "map"]) $(id).classList.toggle("current", current);
  $("progress").hidden = !working;
  $("progress").value = 0;
}

/** The key of the plan's picture, with any `changes`. It ends any that this tab asked for before. */
export async function generate(changes = {}) {
  return (await ask("/generate", { tab }, JSON.stringify({ ...state.plan, ...changes }))).result;
}

function fail(error) {
  if (error.status === GONE) return update();
  if (!error.status) {
    report("Out of date: waiting for the server. Your plan is kept.");
    timer = setTimeout(() => run().then(() => result && refreshPhoto()), RETRY);
    return;
  }
  report("Out of date: this plan cannot be drawn");
  complaint = error.message;
  say(complaint, true);
}

async function run() {
  const mine = ++turn;
  result = null;
  try {
    await glimpse(generate, () => mine === turn).catch(() => {}); // the whole reports any fault
    await checkSite();
    const made = mine === turn && (await generate());
    if (mine !== turn) return;
    result = made;
    await show($("after"), visible(), result);
    if (mine !== turn) return;
    shownWhole(state.plan);
    report("Up to date", { current: true });
    retract(complaint);
    tell("result");
  } catch (error) {
    if (mine === turn) fail(error);
  }
}

export function update() {
  turn += 1;
  result = null;
  clearTimeout(timer);
  report("Out of date: updating…", { working: true });
  timer = setTimeout(run);
}

on("plan", update);
onRest(() => {
  const mine = turn;
  if (result) show($("after"), visible(), result).catch((error) => mine === turn && fail(error));
});
setInterval(async () => {
  if (!$("progress").hidden) $("progress").value = await ask("/progress", { tab }).catch(() => 0);
}, 300);
