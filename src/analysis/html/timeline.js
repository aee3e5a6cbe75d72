// Draws the timeline.
const AXIS_HEIGHT = 26, ROW_HEIGHT = 18, GROUP_HEIGHT = 24, COUNTER_HEIGHT = 38;
const MAX_HEIGHT = 440, MIN_VIEW_NS = 20, FAINTEST = 0.25;
const canvas = byId("timeline"), viewport = byId("viewport");
const pen = canvas.getContext("2d");
const firstNs = Math.min(0, waiting?.offset_ns ?? 0);
const totalNs = Math.max(data.timeline.length_ns, waiting ? waiting.offset_ns + waiting.timeline.length_ns : 0, MIN_VIEW_NS) - firstNs;
const view = { start: firstNs, length: totalNs };
// What is outlined, the events that stay bright beside it, and a stretch of time that is marked.
// `place` says all that in the page's address.
const selection = { event: null, related: null, time: null, place: {} };
// Read once for each layout, since reading a size from the page is slow.
const frameSize = { width: 0, height: 0, label: 0, plot: 0 };
let bands = [], palette = {};

const xOf = (time) => frameSize.label + ((time - view.start) / view.length) * frameSize.plot;
const timeOf = (x) => view.start + ((x - frameSize.label) / frameSize.plot) * view.length;
const shownRows = (track) => (track.unfolded ? track.rows : track.rows.slice(0, FOLDED_ROWS));

function layOut() {
  const style = getComputedStyle(document.documentElement);
  const colours = "card ink muted line wash kernel memset collective transfer sync scope summary instant wait".split(" ");
  palette = Object.fromEntries(colours.map((name) => [name, style.getPropertyValue("--" + name)]));
  bands = [];
  let top = AXIS_HEIGHT, group;
  const add = (band) => { bands.push({ ...band, top }); top += band.height; };
  for (const track of [...tracks, ...data.timeline.counters]) {
    if ((track.heading ?? track.group) !== group) add({ heading: (group = track.heading ?? track.group), height: GROUP_HEIGHT });
    add({ track, height: track.rows ? shownRows(track).length * ROW_HEIGHT + 8 : COUNTER_HEIGHT });
  }
  const height = Math.min(top, MAX_HEIGHT);
  viewport.style.height = height + 2 + "px";
  canvas.style.height = height + "px";
  byId("extent").style.height = top - height + "px";
  const width = canvas.clientWidth, label = Math.min(190, Math.round(width / 5));
  Object.assign(frameSize, { width, height, label, plot: width - label - 8 });
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  draw();
}

function box(colour, x, y, width, height) {
  pen.fillStyle = colour;
  pen.fillRect(x, y, width, height);
}

function label(text, colour, x, y, width) {
  let shown = text.slice(0, Math.ceil(width / 4));
  while (shown && pen.measureText(shown).width > width - 8) shown = shown.slice(0, -1 - (shown.length >> 4));
  pen.fillStyle = colour;
  pen.fillText(shown.length < text.length ? shown + "…" : text, x, y);
}

// Shades tell neighbours with different names apart; the hue is the kind's.
function colourOf({ kind, index }) {
  if (kind === "host") return `hsl(${145 + ((index * 37) % 50)} 34% ${66 + ((index * 5) % 14)}%)`;
  return kind === "kernel" ? `hsl(${212 + ((index * 7) % 18)} 72% ${36 + ((index * 5) % 11)}%)` : palette[kind];
}

// The left edge and the width of a stretch of time, within the plot.
function spanOf(start, end) {
  const x = Math.max(xOf(start), frameSize.label);
  return [x, Math.min(xOf(end), frameSize.label + frameSize.plot) - x];
}

// Events narrower than a pixel share its column, which is as strong as they are busy. If each had
// a full pixel, a GPU that idles between short kernels would look saturated. `shades` stand for work
// that the page does not hold.
function drawRow(row, top, shades = []) {
  const covered = new Float32Array(frameSize.width + 1), colours = [], viewEnd = view.start + view.length;
  const strength = (event) => (!selection.related || selection.related.has(event) ? 1 : 0.3);
  for (const [start, end, busy] of shades) {
    if (end <= view.start || start >= viewEnd) continue;
    const [x, width] = spanOf(start, end), density = (busy / (end - start || 1)) * strength();
    for (let column = Math.floor(x); column < x + width; column++) {
      covered[column] += (Math.min(column + 1, x + width) - Math.max(column, x)) * density;
      colours[column] ??= palette.kernel;
    }
  }
  const wide = [];
  for (let at = firstFrom(row, view.start); at < row.length && row[at].start <= viewEnd; at++) {
    const event = row[at], x = Math.max(xOf(event.start), frameSize.label);
    const width = Math.min(xOf(event.end), frameSize.label + frameSize.plot) - x;
    if (width >= 1) wide.push([event, x, width]);
    else {
      covered[Math.floor(x)] += (event.kind === "instant" ? 1 : width) * strength(event);
      colours[Math.floor(x)] ??= colourOf(event);
    }
  }
  colours.forEach((colour, x) => {
    pen.globalAlpha = Math.min(Math.max(covered[x], FAINTEST), 1);
    box(colour, x, top, 1, ROW_HEIGHT - 1);
  });
  for (const [event, x, width] of wide) {
    pen.globalAlpha = strength(event);
    box(colourOf(event), x, top, width > 4 ? width - 1 : width, ROW_HEIGHT - 1);
    pen.globalAlpha = 1;
    const ink = ["host", "scope", "summary", "transfer"].includes(event.kind) ? "#14202b" : "#fff";
    if (width > 32) label(brief(event.name), strength(event) < 1 ? palette.ink : ink, x + 4, top + ROW_HEIGHT / 2, width - 6);
  }
  pen.globalAlpha = 1;
}

// The selected event's outline, and a line under the time for which related work was queued.
function drawSelection(row, top) {
  for (const event of selection.waiting ?? []) {
    const [x, width] = spanOf(event.start - event.wait, event.start);
    if (event.row === row && width > 0) box(palette.wait, x, top + ROW_HEIGHT - 6, width, 5);
  }
  const { event } = selection;
  if (event?.row !== row || event.end < view.start || event.start > view.start + view.length) return;
  const [x, width] = spanOf(event.start, event.end);
  Object.assign(pen, { strokeStyle: palette.ink, lineWidth: 2 });
  pen.strokeRect(x, top, Math.max(width, 2), ROW_HEIGHT - 1);
}

function drawCounter({ name, samples }, top) {
  const values = samples.map(([, value]) => value), high = Math.max(...values);
  const low = Math.min(0, ...values), range = high - low || 1;
  // A dip that is narrower than a pixel is drawn over its neighbours, or they would hide it.
  const dips = [];
  samples.forEach(([time, value], at) => {
    const [x, width] = spanOf(time, samples[at + 1]?.[0] ?? totalNs);
    const height = ((value - low) / range) * (COUNTER_HEIGHT - 8), bottom = top + COUNTER_HEIGHT - 3;
    if (width > 0) box(palette.scope, x, bottom - height, Math.ceil(width), height);
    if (width > 0 && width < 1 && value < values[at - 1] && value < values[at + 1]) dips.push([x, bottom - height]);
  });
  for (const [x, to] of dips) box(palette.card, Math.floor(x), top + 4, 1, to - top - 4);
  label("up to " + reading(name, high), palette.muted, 10, top + 28, frameSize.label - 10);
}

function ticks() {
  const least = (view.length * 110) / Math.max(frameSize.plot, 110), power = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((ns) => ns >= least);
  const first = Math.ceil(view.start / step);
  return Array.from({ length: Math.ceil(view.length / step) }, (_, at) => (first + at) * step)
    .map((time) => [Math.round(xOf(time)), moment(time, step)]);
}

function drawBand({ track, heading, height }, top) {
  pen.font = `${track ? 400 : 600} 11.5px system-ui, sans-serif`;
  if (!track) {
    box(palette.wash, 0, top, frameSize.width, height);
    return label(heading, palette.ink, 10, top + GROUP_HEIGHT / 2 + 1, frameSize.width - 10);
  }
  box(palette.line, 0, top + height - 1, frameSize.width, 1);
  label(track.name, palette.ink, 10, top + 13, frameSize.label - 10);
  if (!track.rows) return drawCounter(track, top);
  if (track.rows.length > FOLDED_ROWS) {
    const note = track.unfolded ? "▴ fewer rows" : `▾ ${track.rows.length - FOLDED_ROWS} more rows`;
    label(note, palette.muted, 10, top + 31, frameSize.label - 10);
  }
  shownRows(track).forEach((row, depth) => {
    const rowTop = top + 4 + depth * ROW_HEIGHT;
    if (rowTop <= 0 || rowTop >= frameSize.height) return;
    drawRow(row, rowTop, row === track.workRows[0] ? track.shades : []);
    drawSelection(row, rowTop);
  });
}

function draw() {
  const { width, height } = frameSize, marks = ticks(), scrolled = viewport.scrollTop;
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.textBaseline = "middle";
  box(palette.card, 0, 0, width, height);
  marks.forEach(([x]) => box(palette.line, x, 0, 1, height));
  for (const band of bands) {
    const top = band.top - scrolled;
    if (top <= height && top + band.height >= 0) drawBand(band, top);
  }
  if (selection.time) {
    const [x, across] = spanOf(selection.time.start, selection.time.end);
    pen.globalAlpha = 0.18;
    if (across > 0) box(palette.wait, x, 0, Math.max(across, 1), height);
    pen.globalAlpha = 1;
  }
  pen.font = "11.5px system-ui, sans-serif";
  box(palette.card, 0, 0, width, AXIS_HEIGHT);
  box(palette.line, 0, AXIS_HEIGHT - 1, width, 1);
  for (const [x, text] of marks) {
    box(palette.line, x, 8, 1, AXIS_HEIGHT - 8);
    if (x + pen.measureText(text).width + 5 < width) label(text, palette.muted, x + 5, 15, 120);
  }
  byId("range").textContent = `Showing ${duration(view.length / 1000)} of ${duration(totalNs / 1000)}`;
  updateAddressSoon();
}

function show(start, length) {
  view.length = Math.min(Math.max(length, MIN_VIEW_NS), totalNs);
  view.start = Math.min(Math.max(start, firstNs), firstNs + totalNs - view.length);
  draw();
}

const frame = ({ start, end }, margin = 0.1) => show(start - (end - start) * margin, (end - start) * (1 + 2 * margin));

function zoom(factor, around = view.start + view.length / 2) {
  const length = Math.max(view.length * factor, MIN_VIEW_NS);
  show(around - ((around - view.start) * length) / view.length, length);
}

// Unfolds and scrolls until an event's row can be seen.
function reveal({ track, row }) {
  const depth = Math.max(track.rows.indexOf(row), 0);
  if (depth >= FOLDED_ROWS && !track.unfolded) {
    track.unfolded = true;
    layOut();
  }
  const top = bands.find((band) => band.track === track).top + 4 + depth * ROW_HEIGHT;
  const [least, most] = [top + 2 * ROW_HEIGHT - frameSize.height, top - AXIS_HEIGHT - GROUP_HEIGHT - 4];
  viewport.scrollTop = Math.min(Math.max(viewport.scrollTop, least), most);
}

