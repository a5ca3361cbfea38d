// What a shape can stand for. `order` is that of drawing, so the highest is on top.

export const KINDS = {
  building: { name: "Building", key: "b", colour: "#ff6a4d", order: 6 },
  street: { name: "Street", key: "s", colour: "#ffd84d", order: 5 },
  trees: { name: "Trees", key: "t", colour: "#4fd675", order: 3 },
  water: { name: "Water", key: "w", colour: "#4db8ff", order: 4 },
  clear: { name: "Clear land", key: "c", colour: "#e8d5b0", order: 1 },
  protect: { name: "Protect", key: "p", colour: "#c58bff", order: 2 },
  boundary: { name: "Boundary", key: "o", colour: "#ff3d8b", order: 7 },
};

const AREA = "Drag a rectangle, or click each corner and double-click the last.";
export const HINTS = {
  select: "Click a shape, or Shift-drag round several. Drag the site to pan, and scroll to zoom.",
  building: `${AREA} A double-click alone places a house.`,
  street: "Drag a straight street, or click each bend and double-click its end.",
  trees: `${AREA} Two points make a row, and a double-click alone one tree.`,
  water: `${AREA} Two points make a stream.`,
  clear: `Whatever stands here goes. ${AREA}`,
  protect: `Nothing here will change. ${AREA}`,
  boundary: `Nothing outside it will change. ${AREA}`,
};

export const MAX_WIDTH = 200; // metres, of a line; the reader of plans takes no more
