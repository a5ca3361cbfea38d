// Which site this tab is on, which its address says, and the size of that site's pixels.
import { ask } from "./api.js";
import { $, html } from "./dom.js";
import { restore } from "./keeping.js";
import { attempt } from "./messages.js";
import { commit, fitted, same, state, tell } from "./state.js";

async function list() {
  const others = (await ask("/sites")).filter(({ id }) => id !== state.site.id);
  const options = [state.site, ...others].map(({ id, name }) =>
    html("option", { value: id }, name),
  );
  $("sites").replaceChildren(...options);
}

export async function openSite(id, answers = {}) {
  const work = await restore(id);
  const metres = answers.metres ?? work?.plan.metres ?? null;
  const site = await ask("/site", { site: id, metres });
  const blank = { shapes: [], seed: site.seed, pixel: site.pixel };
  const plan = fitted({ ...(work?.plan ?? blank), metres }, site);
  const past = (work?.past ?? []).map((old) => (old.metres === metres ? fitted(old, site) : old));
  history[state.site && location.hash !== `#${id}` ? "pushState" : "replaceState"](
    null,
    "",
    `#${id}`,
  );
  document.title = `${site.name} · UP-Diff`;
  tell("site", { site, plan, past, future: [], chosen: [], draft: null, dragged: null });
  tell("plan");
  if (work || metres) tell("edit"); // so that both copies have it
  await list();
}

/** The plan at another pixel size; with null, at the file's or the model's. */
export async function resized(metres) {
  const site = await ask("/site", { metres });
  return fitted({ ...state.plan, metres }, site);
}

/** The server may have been started again with another model, which assumes another pixel size. */
export async function checkSite() {
  const { plan } = state;
  const site = await ask("/site");
  if (plan !== state.plan) return;
  if (!same(site, state.site)) tell("marks", { site });
  if (!same(site.pixel, plan.pixel)) commit(fitted(plan, site));
}

export async function start() {
  const open = (id) => attempt((answers) => openSite(id, answers));
  $("sites").onchange = async () => {
    await open($("sites").value);
    $("sites").value = state.site.id;
  };
  addEventListener("hashchange", () => open(location.hash.slice(1)));
  if (location.hash) await open(location.hash.slice(1));
  for (const { id } of await ask("/sites")) if (!state.site) await open(id);
}
