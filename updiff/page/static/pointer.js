// The mouse, a pen or a finger on the map. A press starts a gesture: { move, drop, click }.
import { locate, pan } from "./camera.js";
import { $ } from "./dom.js";
import { withChosen } from "./edits.js";
import {
  between,
  frame,
  heading,
  holds,
  mapped,
  minus,
  rectangle,
  rotated,
  shifted,
  stretched,
  turned,
} from "./geometry.js";
import * as sketch from "./sketch.js";
import { commit, on, selection, state, tell } from "./state.js";

const LEAST = 0.5; // metres that a side can be shrunk to
const NOTCH = Math.PI / 12; // Shift turns by this much at a time
let gesture = null;

const panning = (from) => ({ move: (to) => pan(minus(from, to)) });

/** `change` takes the pointer's place and its event, and gives what to do to each chosen shape. */
const reshaping = (change) => ({
  move: (to, event) => tell("marks", { dragged: withChosen(change(to, event)) }),
  drop: () => state.dragged && commit({ shapes: state.dragged }),
});

const HANDLES = {
  turn(from) {
    const { centre, angle } = frame(selection());
    return reshaping((to, event) => {
      const free = heading(centre, to) - heading(centre, from);
      const by = event.shiftKey ? Math.round((angle + free) / NOTCH) * NOTCH - angle : free;
      return (shape) => rotated(shape, centre, by);
    });
  },
  corner(_, n) {
    const { corners, angle } = frame(selection());
    const anchor = corners[(n + 2) % 4];
    const old = turned(minus(corners[n], anchor), -angle);
    return reshaping((to) => {
      const now = turned(minus(to, anchor), -angle);
      const factors = old.map((side, axis) => Math.max(now[axis] / side, LEAST / Math.abs(side)));
      return (shape) => stretched(shape, anchor, angle, factors);
    });
  },
  vertex: (_, n) =>
    reshaping((to) => (shape) => mapped(shape, (p) => (p === shape.rings[0][n] ? to : p))),
};

function marquee(from) {
  const box = (to) => rectangle(between(from, to), minus(to, from));
  return {
    move: (to) => tell("marks", { marquee: box(to) }),
    drop(to) {
      const net = { form: "area", rings: [box(to)] };
      const caught = (index) => state.plan.shapes[index].rings[0].every((p) => holds(net, p));
      const chosen = [
        ...new Set([...state.chosen, ...[...state.plan.shapes.keys()].filter(caught)]),
      ];
      tell("marks", { chosen, marquee: null });
    },
  };
}

function selecting(from, { target, shiftKey }) {
  const choose = (chosen) => tell("marks", { chosen });
  if (target.dataset.role) return HANDLES[target.dataset.role](from, Number(target.dataset.n));
  const hit = target.closest("[data-index]");
  const index = hit && Number(hit.dataset.index);
  const isChosen = state.chosen.includes(index);
  if (shiftKey) {
    const toggled = isChosen ? state.chosen.filter((n) => n !== index) : [...state.chosen, index];
    return { ...marquee(from), click: () => hit && choose(toggled) };
  }
  if (!hit) return { ...panning(from), click: () => choose([]) };
  if (!isChosen) choose([index]);
  const moving = reshaping((to) => (shape) => shifted(shape, minus(to, from)));
  return { ...moving, click: () => choose([index]) };
}

function sketching(from) {
  if (sketch.isSketching()) return { move: sketch.hover, drop: sketch.click, click: sketch.click };
  return {
    move: (to) => sketch.preview(sketch.dragged(from, to)),
    drop: (to) => sketch.finish(sketch.dragged(from, to)),
    click: sketch.click,
  };
}

export function abandon() {
  gesture = null;
  sketch.cancel();
  tell("marks", { dragged: null, marquee: null });
}

const map = $("map");
map.onpointerdown = (event) => {
  if (!state.site || !event.isPrimary) return;
  map.focus(); // a field that was being typed in takes effect first
  const from = locate(event);
  const start = event.button ? panning : state.tool === "select" ? selecting : sketching;
  gesture = { ...start(from, event), pressed: [event.clientX, event.clientY], moved: false };
  map.setPointerCapture(event.pointerId);
};
map.onpointermove = (event) => {
  if (!gesture) return sketch.hover(locate(event));
  const away = Math.hypot(...minus([event.clientX, event.clientY], gesture.pressed));
  gesture.moved ||= away > sketch.SLOP;
  if (gesture.moved) gesture.move(locate(event), event);
};
map.onpointerup = (event) => {
  const ended = gesture;
  gesture = null;
  (ended?.moved ? ended.drop : ended?.click)?.(locate(event));
};
map.onpointercancel = abandon;
map.oncontextmenu = (event) => event.preventDefault(); // the right button pans
on("site", abandon);
