// The photograph and the result on the map, fetched a view at a time.
import { ask } from "./api.js";
import { view, visible, windowOf } from "./camera.js";
import { $, set } from "./dom.js";
import { say } from "./messages.js";
import { extent, on, state } from "./state.js";

const SETTLE = 120; // milliseconds that the view must rest
const requests = new WeakMap(); // each image's latest
let covered; // the site and the extent that the images are of

export function clear(image) {
  requests.delete(image);
  URL.revokeObjectURL(image.getAttribute("href"));
  image.removeAttribute("href");
}

/** Fill an SVG image with a window of the photograph, or of a result. The old one stays till then. */
export async function show(image, box, result) {
  const request = ask("/view", { ...box, result });
  const [across, down] = state.plan.pixel;
  requests.set(image, request);
  const blob = await request;
  if (requests.get(image) !== request) return;
  clear(image);
  set(image, {
    href: URL.createObjectURL(blob),
    x: box.left * across,
    y: box.top * down,
    width: (box.right - box.left) * across,
    height: (box.bottom - box.top) * down,
  });
}

/** Call `listener` whenever the view has come to rest. */
export function onRest(listener) {
  let waiting;
  on("camera", () => {
    clearTimeout(waiting);
    waiting = setTimeout(listener, SETTLE);
  });
}

function showPhoto(image, box) {
  // A server that is away is the status line's to report.
  show(image, box).catch((error) => error.status && say(error.message, true));
}

function drawSplit() {
  const [[x, y], [width, height]] = view();
  const part = $("split").value / 100;
  set($("after-clip"), { x: x + part * width, y, width, height });
  $("divider").hidden = !part;
  $("divider").style.left = `${100 * part}%`;
}

export const refreshPhoto = () => showPhoto($("before"), visible());

on("plan", () => {
  if (covered === `${state.site.id} ${extent()}`) return;
  covered = `${state.site.id} ${extent()}`;
  for (const id of ["overview", "before", "after"]) clear($(id));
  showPhoto($("overview"), windowOf([[0, 0], extent()], 512 / Math.max(...extent())));
});
on("camera", drawSplit);
onRest(refreshPhoto);
$("split").oninput = drawSplit;
