// Which part of the site is in view.
import { $, figure } from "./dom.js";
import { minus, plus, times } from "./geometry.js";
import { extent, on, state, tell } from "./state.js";

const CLOSEST = 40; // screen pixels to a metre
const BLOCK = 512; // the coarsest step that the server takes
const MAX_VIEW = 6000; // pixels on a side that are asked for at once
export const camera = { centre: [0, 0], zoom: 1 };
let fittedTo;

const screen = () => [$("map").clientWidth || 1, $("map").clientHeight || 1];
const fitting = () => 0.96 * Math.min(...screen().map((side, axis) => side / extent()[axis]));

/** The view's corner and size, in metres. */
export function view() {
  const size = times(screen(), 1 / camera.zoom);
  return [minus(camera.centre, times(size, 0.5)), size];
}

export function locate(event) {
  const { left, top } = $("map").getBoundingClientRect();
  return plus(view()[0], times([event.clientX - left, event.clientY - top], 1 / camera.zoom));
}

function drawScale() {
  const most = 140 / camera.zoom;
  const power = 10 ** Math.floor(Math.log10(most));
  const metres = power * [5, 2, 1].find((digit) => digit * power <= most);
  $("scale").style.width = `${metres * camera.zoom}px`;
  $("scale").textContent = `${figure(metres, 1)} m`;
}

function look(centre, zoom) {
  camera.centre = centre.map((value, axis) => Math.max(0, Math.min(value, extent()[axis])));
  camera.zoom = zoom;
  $("map").setAttribute("viewBox", view().flat().join(" "));
  drawScale();
  tell("camera");
}

export const fit = () => look(times(extent(), 0.5), fitting());
export const pan = (by) => look(plus(camera.centre, by), camera.zoom);

export function zoom(factor, about = camera.centre) {
  const next = Math.max(
    fitting() / 2,
    Math.min(camera.zoom * factor, Math.max(CLOSEST, fitting())),
  );
  look(plus(about, times(minus(camera.centre, about), camera.zoom / next)), next);
}

/** A box of the site's pixels that holds an area, and how many to take as one at `detail` a metre. */
export function windowOf([corner, size], detail) {
  const { pixel } = state.plan;
  const spans = size.map((side, axis) => Math.min(side / pixel[axis], state.site.size[axis]));
  const sharp = Math.floor(-Math.log2(detail * Math.max(...pixel)));
  const least = Math.ceil(Math.log2(Math.max(...spans) / MAX_VIEW));
  const step = Math.min(BLOCK, 2 ** Math.max(0, sharp, least));
  const [[left, right], [top, bottom]] = state.site.size.map((side, axis) => {
    const [from, to] = [corner[axis], corner[axis] + size[axis]].map(
      (at) => at / pixel[axis] / step,
    );
    return [Math.max(0, Math.floor(from) * step), Math.min(side, Math.ceil(to) * step)];
  });
  return { top, bottom, left, right, step };
}

export const visible = () => windowOf(view(), camera.zoom * devicePixelRatio);

on("site", () => {
  fittedTo = null;
});
on("plan", () => {
  if (fittedTo === String(extent())) return;
  fittedTo = String(extent());
  fit();
});
new ResizeObserver(() => state.site && pan([0, 0])).observe($("map").parentElement);
$("zoom-in").onclick = () => zoom(1.5);
$("zoom-out").onclick = () => zoom(1 / 1.5);
$("zoom-fit").onclick = fit;
$("map").addEventListener(
  "wheel",
  (event) => {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    if (state.site) zoom(2 ** (-pixels / 400), locate(event));
  },
  { passive: false },
);
