// Plane geometry of shapes. A point is [across, down] in metres.

export const plus = (a, b) => [a[0] + b[0], a[1] + b[1]];
export const minus = (a, b) => [a[0] - b[0], a[1] - b[1]];
export const times = (a, k) => [a[0] * k, a[1] * k];
export const between = (a, b, part = 0.5) => plus(a, times(minus(b, a), part));
export const apart = (a, b) => Math.hypot(...minus(a, b));
export const heading = (a, b) => Math.atan2(b[1] - a[1], b[0] - a[0]);
export const sum = (values) => values.reduce((total, value) => total + value, 0);
const cross = (a, b) => a[0] * b[1] - a[1] * b[0];

export function turned([x, y], angle) {
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  return [x * cos - y * sin, x * sin + y * cos];
}

/** The shape with each point moved, to the millimetre, which a saved plan gives back exactly. */
export function mapped(shape, move) {
  const rounded = (point) => move(point).map((value) => Math.round(value * 1000) / 1000);
  return { ...shape, rings: shape.rings.map((ring) => ring.map(rounded)) };
}

export const shifted = (shape, by) => mapped(shape, (point) => plus(point, by));

export const rotated = (shape, centre, angle) =>
  mapped(shape, (point) => plus(centre, turned(minus(point, centre), angle)));

/** Stretched along the two axes of `angle`, away from `anchor`. */
export function stretched(shape, anchor, angle, factors) {
  return mapped(shape, (point) => {
    const [along, across] = turned(minus(point, anchor), -angle);
    return plus(anchor, turned([along * factors[0], across * factors[1]], angle));
  });
}

export function rectangle(centre, [width, depth], angle = 0) {
  const signs = [
    [-1, -1],
    [1, -1],
    [1, 1],
    [-1, 1],
  ];
  return signs.map(([x, y]) => plus(centre, turned([(x * width) / 2, (y * depth) / 2], angle)));
}

/** The least and the greatest corner of the upright box round some points. */
export const bounds = (points) =>
  [Math.min, Math.max].map((pick) => points.reduce((a, b) => [pick(a[0], b[0]), pick(a[1], b[1])]));

/** The box round some shapes. That of a single shape lies along its first edge. */
export function frame(shapes) {
  const points = shapes.flatMap((shape) => shape.rings[0]);
  const angle = shapes.length === 1 && points.length > 1 ? heading(points[0], points[1]) : 0;
  const [least, most] = bounds(points.map((point) => turned(point, -angle)));
  const [centre, size] = [turned(between(least, most), angle), minus(most, least)];
  return { centre, size, angle, corners: rectangle(centre, size, angle) };
}

const loop = (ring) => ring.map((point, n) => [point, ring[(n + 1) % ring.length]]);

export function edges(shape) {
  const all = shape.rings.flatMap(loop);
  return shape.form === "line" ? all.slice(0, -1) : all;
}

export const length = (shape) => sum(edges(shape).map((edge) => apart(...edge)));

export function area(shape) {
  const [outer, ...holes] = shape.rings.map((ring) =>
    Math.abs(sum(loop(ring).map((edge) => cross(...edge))) / 2),
  );
  return outer - sum(holes);
}

export function holds(shape, [x, y]) {
  const crossed = ([a, b]) =>
    a[1] > y !== b[1] > y && x < a[0] + ((y - a[1]) / (b[1] - a[1])) * (b[0] - a[0]);
  return shape.form === "area" && edges(shape).filter(crossed).length % 2 === 1;
}

function toEdge(point, [a, b]) {
  const [part] = turned(minus(point, a), -heading(a, b));
  return apart(point, between(a, b, Math.max(0, Math.min(1, part / (apart(a, b) || 1)))));
}

function edgeGap(one, other) {
  const parts = ([a, b], [c, d]) =>
    cross(minus(b, a), minus(c, a)) * cross(minus(b, a), minus(d, a)) < 0;
  if (parts(one, other) && parts(other, one)) return 0;
  return Math.min(...one.map((p) => toEdge(p, other)), ...other.map((p) => toEdge(p, one)));
}

/** Whether two shapes overlap, or come within `gap` of each other. */
export function near(a, b, gap) {
  if (holds(a, b.rings[0][0]) || holds(b, a.rings[0][0])) return true;
  const others = edges(b);
  return edges(a).some((one) => others.some((other) => edgeGap(one, other) < gap));
}
