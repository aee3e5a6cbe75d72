// The timeline's answers to the mouse, to touch and to the keyboard.
const tooltip = byId("tooltip");

// The track under the pointer, and the event or the sample there.
function pick({ offsetX: x, offsetY, pointerType }) {
  const y = offsetY + viewport.scrollTop;
  const band = offsetY > AXIS_HEIGHT && bands.find(({ top, height }) => top <= y && y < top + height);
  const track = band?.track;
  if (!track || x < frameSize.label) return { track };
  if (!track.rows) return { track, sample: track.samples.findLast(([time]) => time <= timeOf(x)) };
  const rows = shownRows(track), row = rows[Math.min(Math.max(Math.floor((y - band.top - 4) / ROW_HEIGHT), 0), rows.length - 1)];
  const near = (pixels) => [row[firstFrom(row, timeOf(x - pixels))]].find((event) => event?.start <= timeOf(x + pixels));
  return { track, event: near(0) ?? near(pointerType === "touch" ? 12 : 2) };
}

const pixelNs = () => view.length / frameSize.plot;
const eventLine = ({ kind, start, end }) =>
  `${kind} · ${duration((end - start) / 1000)} · starts at ${moment(start, Math.min(pixelNs(), (end - start) / 10))}`;
const sampleLine = (track, [time, value]) => `${reading(track.name, value)} at ${moment(time, pixelNs())}`;

function describe(pointer) {
  const { track, event, sample } = pick(pointer);
  tooltip.hidden = !event && !sample;
  if (tooltip.hidden) return;
  const name = element("div", { className: "name" }, cut(brief((event ?? track).name), 400));
  tooltip.replaceChildren(name, sample ? sampleLine(track, sample) : eventLine(event));
  tooltip.style.left = Math.max(0, Math.min(pointer.clientX + 14, innerWidth - tooltip.offsetWidth - 20)) + "px";
  tooltip.style.top = Math.min(pointer.clientY + 14, innerHeight - tooltip.offsetHeight - 8) + "px";
}

function fold(track) {
  track.unfolded = !track.unfolded;
  layOut();
}

// Where each pointer that is down was last, and how far they have moved in all.
const pressed = new Map();
let dragged = 0;
canvas.onpointerdown = (pointer) => {
  if (pointer.isPrimary) pressed.clear();
  pressed.set(pointer.pointerId, pointer);
  dragged = pressed.size > 1 ? Infinity : 0;
};
canvas.onpointerup = canvas.onpointercancel = (pointer) => pressed.delete(pointer.pointerId);
canvas.onpointerleave = (pointer) => {
  pressed.delete(pointer.pointerId);
  tooltip.hidden = true;
};
canvas.onpointermove = (pointer) => {
  const last = pressed.get(pointer.pointerId);
  if (!last) return describe(pointer);
  const [across, down] = [pointer.clientX - last.clientX, pointer.clientY - last.clientY];
  const other = [...pressed.values()].find(({ pointerId }) => pointerId !== pointer.pointerId);
  pressed.set(pointer.pointerId, pointer);
  dragged += Math.abs(across) + Math.abs(down);
  tooltip.hidden = true;
  if (other) {
    const apart = ({ clientX }) => Math.max(Math.abs(clientX - other.clientX), 20);
    return zoom(apart(last) / apart(pointer), timeOf(other.clientX - canvas.getBoundingClientRect().left));
  }
  if (pointer.pointerType === "mouse") viewport.scrollTop -= down;
  show(view.start - across * pixelNs(), view.length);
};
canvas.onclick = (pointer) => {
  if (dragged > 6) return;
  const { track, event, sample } = pick(pointer);
  if (track?.rows && pointer.offsetX < frameSize.label) fold(track);
  else if (sample) selectSample(track, sample);
  else if (event !== selection.event) {
    keepInHistory();
    select(event);
  }
};
canvas.ondblclick = (pointer) => {
  const { event } = pick(pointer);
  if (event) frame(event);
};
canvas.addEventListener("wheel", (wheel) => {
  // Over the names, or with nothing left to zoom out to, the wheel scrolls as usual.
  if (wheel.offsetX < frameSize.label || (wheel.deltaY > 0 && view.length >= totalNs)) return;
  wheel.preventDefault();
  view.start += wheel.deltaX * pixelNs();
  zoom(1.003 ** wheel.deltaY, timeOf(wheel.offsetX));
}, { passive: false });

// The moment that Up and Down keep to, for as long as they alone change the selection.
let held = {};

function nearest(row, time) {
  const after = firstFrom(row, time), distance = ({ start, end }) => Math.max(start - time, time - end);
  return row.slice(Math.max(after - 1, 0), after + 1).reduce((a, b) => (distance(b) <= distance(a) ? b : a));
}

// Selects the event beside the selected one, or the nearest in the next row that has one in view.
function move(across, down) {
  const rows = tracks.flatMap((track) => track.rows).filter((row) => row.length), from = selection.event;
  const isInView = ({ start, end }) => end >= view.start && start <= view.start + view.length;
  let to = rows.length && nearest(rows[0], view.start);
  if (from?.row && down) {
    const middle = (Math.max(from.start, view.start) + Math.min(from.end, view.start + view.length)) / 2;
    const time = held.event === from && isInView({ start: held.time, end: held.time }) ? held.time : middle;
    const at = rows.indexOf(from.row), further = down > 0 ? rows.slice(at + 1) : rows.slice(0, at).reverse();
    to = further.map((row) => nearest(row, time)).find(isInView);
    held = { event: to ?? from, time };
  } else if (from?.row) to = from.row[from.row.indexOf(from) + across];
  if (!to) return;
  if (!isInView(to)) show(to.start - view.length / 4, view.length);
  reveal(to);
  select(to);
}

const pan = (direction) => show(view.start + (direction * view.length) / 5, view.length);
const keys = {
  "+": () => zoom(0.5), "=": () => zoom(0.5), "-": () => zoom(2), 0: () => show(firstNs, totalNs),
  ArrowLeft: (shift) => (shift ? pan(-1) : move(-1, 0)), ArrowRight: (shift) => (shift ? pan(1) : move(1, 0)),
  ArrowUp: () => move(0, -1), ArrowDown: () => move(0, 1), Escape: () => select(null),
  Enter: () => selection.event && frame(selection.event), " ": () => selection.event && fold(selection.event.track),
};
viewport.onkeydown = (press) => {
  if (!Object.hasOwn(keys, press.key) || press.ctrlKey || press.metaKey || press.altKey) return;
  press.preventDefault();
  keys[press.key](press.shiftKey);
};
byId("zoom-in").onclick = keys["+"];
byId("zoom-out").onclick = keys["-"];
byId("zoom-fit").onclick = keys[0];
viewport.onscroll = draw;
addEventListener("resize", layOut);
matchMedia("(prefers-color-scheme: dark)").onchange = layOut;

