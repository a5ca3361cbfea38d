// The plan is a list of shapes in the site's pixels. The canvas is only a drawing of that list.
const $ = (id) => document.getElementById(id);
const canvas = $("plan");
const HINTS = {
  rectangle: "Drag out a footprint. A house is about 15 by 20 m.",
  street: "Drag along the middle of a street, to line both sides with houses.",
  polygon: "Click each corner; double-click or Enter closes it, Escape drops it.",
  brush: "Drag to paint a footprint.",
  erase: "Drag to rub footprints out.",
};

const HOUSE = { front: 14, depth: 19, pitch: 18.5, setback: 14 }; // metres, as in Texan suburbs

let site, file, draft, pointer, busy = false;
let shapes = [], alternative = 0, result = null;

const tool = () => document.querySelector("[name=tool]:checked").value;

function say(text, isError = false) {
  $("status").textContent = text;
  $("status").classList.toggle("error", isError);
}

function paint(context, shape) {
  if (shape.tool === "clear") return context.clearRect(0, 0, site.width, site.height);
  context.globalCompositeOperation = shape.tool === "erase" ? "destination-out" : "source-over";
  if (shape.picture) return context.drawImage(shape.picture, 0, 0);
  if (shape.houses) return shape.houses.forEach((points) => paint(context, { points }));
  context.lineCap = context.lineJoin = "round";
  context.beginPath();
  context.moveTo(...shape.points[0]);
  for (const point of shape.points) context.lineTo(...point);
  context.lineWidth = shape.width ?? 1;
  if (shape.width || shape.open) context.stroke();
  if (!shape.width) context.fill();
}

function drawPlan(target, list, colour) {
  target.width = site.width; // also wipes it
  target.height = site.height;
  const context = target.getContext("2d");
  for (const shape of list) paint(context, shape);
  context.globalCompositeOperation = "source-in";
  context.fillStyle = colour;
  context.fillRect(0, 0, site.width, site.height);
  return context;
}

function planFile() {
  const sheet = document.createElement("canvas");
  const context = drawPlan(sheet, shapes, "white");
  context.globalCompositeOperation = "destination-over";
  context.fillStyle = "black";
  context.fillRect(0, 0, site.width, site.height);
  return new Promise((resolve) => sheet.toBlob(resolve));
}

function render() {
  if (!site) return;
  const pending = draft?.open ? { ...draft, points: [...draft.points, pointer] } : draft;
  drawPlan(canvas, pending ? [...shapes, pending] : shapes, "#ff2d55");
  canvas.classList.toggle("unseen", !$("show").checked);
  const room = document.querySelector("main");
  const fit = Math.min(room.offsetWidth, (room.offsetHeight * site.width) / site.height) - 24;
  $("stage").style.width = `${fit * $("zoom").value}px`;
  $("after").hidden = !result;
  $("after").style.clipPath = `inset(0 0 0 ${$("split").value}%)`;
  $("alternative").textContent = `Alternative ${alternative + 1} of ${site.alternatives}`;
  $("hint").textContent = draft?.size ?? HINTS[tool()];
  for (const id of ["generate", "open", "load", "metres", "previous", "next"]) $(id).disabled = busy;
  $("metres").disabled ||= !file;
  $("undo").disabled = !shapes.length && !draft;
  $("save-result").disabled = $("split").disabled = !result;
}

function rectangle(from, to) {
  const angle = ($("angle").value * Math.PI) / 180;
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  const [dx, dy] = [to[0] - from[0], to[1] - from[1]];
  const [along, across] = [dx * cos + dy * sin, dy * cos - dx * sin];
  const second = [from[0] + along * cos, from[1] + along * sin];
  const fourth = [from[0] - across * sin, from[1] + across * cos];
  const size = [along, across].map((side) => Math.abs(side * site.metres).toFixed(0)).join(" by ");
  return { tool: "rectangle", points: [from, second, to, fourth], size: `${size} m` };
}

function street(from, to) {
  const [dx, dy] = [to[0] - from[0], to[1] - from[1]];
  const metres = Math.hypot(dx, dy) * site.metres;
  const at = (along, out) => [
    from[0] + (along * dx - out * dy) / metres,
    from[1] + (along * dy + out * dx) / metres,
  ];
  const houses = [];
  for (let start = 0; start + HOUSE.front <= metres; start += HOUSE.pitch) {
    for (const side of [-1, 1]) {
      const [end, near, far] = [start + HOUSE.front, side * HOUSE.setback, side * (HOUSE.setback + HOUSE.depth)];
      houses.push([at(start, near), at(end, near), at(end, far), at(start, far)]);
    }
  }
  return { tool: "street", points: [from], houses, size: `${houses.length} houses` };
}

function locate(event) {
  const box = canvas.getBoundingClientRect();
  const scale = site.width / box.width;
  pointer = [(event.clientX - box.left) * scale, (event.clientY - box.top) * scale];
}

function commit() {
  if (draft && (draft.width || draft.houses?.length || draft.points.length > 2)) shapes.push({ ...draft, open: false });
  draft = null;
  render();
}

function undo() {
  if (draft) draft = null;
  else shapes.pop();
  $("show").checked = true;
  render();
}

canvas.onpointerdown = (event) => {
  if (event.button || !site) return;
  locate(event);
  canvas.setPointerCapture(event.pointerId);
  $("show").checked = true;
  const stroke = tool() === "brush" || tool() === "erase";
  const width = stroke ? $("size").value / site.metres : undefined;
  draft ??= { tool: tool(), points: [], width, open: tool() === "polygon" };
  draft.points.push(pointer);
  render();
};
canvas.onpointermove = (event) => {
  if (!draft) return;
  locate(event);
  if (draft.tool === "rectangle") draft = rectangle(draft.points[0], pointer);
  else if (draft.tool === "street") draft = street(draft.points[0], pointer);
  else if (draft.width) draft.points.push(pointer);
  render();
};
canvas.onpointerup = canvas.onpointercancel = () => draft?.open || commit();
canvas.ondblclick = commit;
document.onkeydown = (event) => {
  if (event.target.type === "number") return;
  if (event.key === "z" && (event.ctrlKey || event.metaKey)) undo();
  if (event.key === "Escape" && draft) undo();
  if (event.key === "Enter" && draft) event.preventDefault(), commit();
};

async function ask(path, body) {
  const response = await fetch(path, body && { method: "POST", body }).catch(() => {
    throw new Error("the server did not answer: it has stopped, or the file is too large");
  });
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

// One request at a time. A failure is shown, and leaves the site and the plan as they were.
async function work(label, job) {
  if (busy) return;
  busy = true;
  render();
  try {
    await job();
  } catch (error) {
    say(`${label}: ${error.message}`, true);
  }
  busy = false;
  render();
}

async function showSite(response, keepPlan = false) {
  site = await response.json();
  $("before").src = `site.png?${site.name}`;
  await $("before").decode();
  $("metres").value = Number(site.metres.toPrecision(3));
  if (!keepPlan) shapes = [];
  [draft, result, alternative] = [null, null, 0];
  say(`${site.width} × ${site.height} px. Draw the new buildings, then generate.`);
}

function open(chosen) {
  if (!chosen || (shapes.length && !confirm("Open another site, and drop this plan?"))) return;
  work(chosen.name, async () => {
    await showSite(await ask("site", chosen));
    file = chosen;
  });
}

function generate(step = 0) {
  commit();
  work("Could not generate", async () => {
    const wanted = (alternative + step + site.alternatives) % site.alternatives;
    const started = performance.now();
    say("Generating…");
    $("progress").value = 0;
    const timer = setInterval(async () => {
      const done = await ask("progress").then((response) => response.json(), () => 0);
      if (busy) $("progress").value = Math.max($("progress").value, done);
    }, 150);
    try {
      const response = await ask(`generate?site=${site.name}&alternative=${wanted}`, await planFile());
      result = await response.blob();
    } finally {
      clearInterval(timer);
    }
    URL.revokeObjectURL($("after").src);
    $("after").src = URL.createObjectURL(result);
    await $("after").decode();
    [alternative, $("progress").value, $("split").value, $("show").checked] = [wanted, 1, 0, false];
    say(`Done in ${((performance.now() - started) / 1000).toFixed(1)} s.`);
  });
}

function download(blob, name) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

$("open").onclick = () => $("file").click();
$("file").onchange = () => {
  open($("file").files[0]);
  $("file").value = "";
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  open(event.dataTransfer.files[0]);
};
$("metres").onchange = () =>
  work(file.name, async () => showSite(await ask(`site?metres=${$("metres").value}`, file), true));
$("load").onclick = () => $("plan-file").click();
$("plan-file").onchange = () => {
  const [chosen] = $("plan-file").files;
  $("plan-file").value = "";
  work(chosen.name, async () => {
    shapes.push({ picture: await createImageBitmap(await (await ask("plan", chosen)).blob()) });
    $("show").checked = true;
    say(`Added ${chosen.name} to the plan.`);
  });
};
$("undo").onclick = undo;
$("clear").onclick = () => {
  draft = null;
  shapes.push({ tool: "clear" });
  render();
};
$("generate").onclick = () => generate();
$("previous").onclick = () => generate(-1);
$("next").onclick = () => generate(1);
$("save-plan").onclick = async () => download(await planFile(), "plan.png");
$("save-result").onclick = () => download(result, `result-${alternative + 1}.png`);
for (const id of ["zoom", "split", "show"]) $(id).oninput = render;
for (const radio of document.getElementsByName("tool")) radio.onchange = commit;
window.onresize = render;

work("Could not load the site", async () => showSite(await ask("site")));
