// Keeping each edit twice: in the browser, which needs no server, and on the server, which needs
// no particular browser or port. Tabs on one site follow each other.
import { ask } from "./api.js";
import { say } from "./messages.js";
import { on, same, state, tell } from "./state.js";

const PAST_SIZE = 500_000; // characters of earlier plans that are kept, for Undo after a reload
const RETRY = 2000; // milliseconds
const tabs = new BroadcastChannel("updiff");
const unsent = new Map(); // by site
const unsafe = new Set(); // sites whose latest work is neither here nor on the server
let time = 0;

function recentPast() {
  const kept = [];
  let room = PAST_SIZE;
  for (const plan of state.past.toReversed()) {
    if (room < 0) break;
    kept.unshift(plan);
    room -= JSON.stringify(plan).length;
  }
  return kept;
}

function local(site) {
  try {
    return JSON.parse(localStorage.getItem(site));
  } catch {
    return null; // storage is switched off
  }
}

async function send(site, text) {
  if (unsent.get(site) !== text) return;
  try {
    await ask("/work", { site }, text);
    if (unsent.get(site) === text) unsafe.delete(site);
  } catch {
    if (unsafe.has(site)) say("Your plan could not be kept. Leave this tab open.", true);
    setTimeout(send, RETRY, site, text);
  }
}

function keep() {
  time = Math.max(Date.now(), time + 1);
  const site = state.site.id;
  const text = JSON.stringify({ time, plan: state.plan, past: recentPast() });
  try {
    localStorage.setItem(site, text);
    unsafe.delete(site);
  } catch {
    unsafe.add(site);
  }
  tabs.postMessage({ site, time, plan: state.plan });
  unsent.set(site, text);
  send(site, text);
}

/** The later of the two copies. If the other has a plan of its own, Undo brings that back. */
export async function restore(site) {
  const copies = [await ask("/work", { site }), local(site)].filter(Boolean);
  const [work, other] = copies.sort((a, b) => b.time - a.time);
  if (!work) return null;
  time = Math.max(time, work.time);
  const known = !other || [work.plan, ...work.past].some((plan) => same(plan, other.plan));
  return known ? work : { ...work, past: [...work.past, other.plan] };
}

tabs.onmessage = ({ data }) => {
  if (data.site !== state.site?.id || same(data.plan, state.plan)) return;
  time = Math.max(time, data.time);
  const past = [...state.past, state.plan];
  tell("plan", { plan: data.plan, past, future: [], chosen: [], dragged: null });
};

on("edit", keep);
addEventListener("beforeunload", (event) => {
  if (unsafe.size || state.draft?.rings[0].length > 2) event.preventDefault();
});
// A page that Back brings out of the browser's cache has missed the other tabs' edits.
addEventListener("pageshow", (event) => event.persisted && location.reload());
