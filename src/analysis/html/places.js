// The ways from the advice and the tables to a place on the timeline.
function scrollToTimeline() {
  if (!details.contains(document.activeElement)) viewport.focus({ preventScroll: true });
  byId("explorer").scrollIntoView({ block: "start" });
}

function goTo(event) {
  keepInHistory();
  const members = family(event);
  frame(extentOf(members), members.length > 1 ? 0.1 : 1);
  reveal(event);
  select(event);
  scrollToTimeline();
}

const HOST = ["host", "sync"];

// Steps are listed without their numbers, so a name may stand for several.
function runsOf(name, kinds) {
  const exact = (runsByName.get(name) ?? []).flat().filter(({ kind }) => kinds.includes(kind));
  const isNumbered = (event) => event.track.isShownRank && kinds.includes(event.kind) && event.name.startsWith(name + "#");
  return exact.length ? exact : events.filter(isNumbered);
}

function goToName(name, kinds) {
  const runs = runsOf(name, kinds);
  if (runs.length) return goTo(longestOf(runs));
  const timeIn = ({ sums }) => sums?.kernels.find((kernel) => kernel.name === name && kinds.includes(kernel.kind))?.total ?? -1;
  const summaries = events.filter((event) => timeIn(event) >= 0);
  if (summaries.length) return goTo(summaries.reduce((a, b) => (timeIn(b) > timeIn(a) ? b : a)));
  select(null);
  fillDetails(name, paragraph("Its runs are too short to be among the events that this page holds."));
  scrollToTimeline();
}

// The stretches with no work on the busiest device, the longest first.
function gaps() {
  const found = [];
  let until = null;
  for (const { start, end } of shownTracks.filter(({ group }) => group === data.busiest)
    .flatMap((track) => [...track.workRows.flat(), ...track.shades.map(([start, end]) => ({ start, end }))]).sort((a, b) => a.start - b.start)) {
    if (until !== null && start > until) found.push({ start: until, end: start });
    until = Math.max(until ?? 0, end);
  }
  return found.sort((a, b) => b.end - b.start - (a.end - a.start));
}

const timeFrom = (startUs, lengthUs) => ({ start: startUs * 1000, end: (startUs + lengthUs) * 1000 });

// The span that covers most of a stretch of idle time, among those that the report blames for any. One
// that lies within another is the better answer, if it covers half as much. One that covers little is none.
function causeOf(time, names) {
  const overlap = ({ start, end }) => Math.min(end, time.end) - Math.max(start, time.start);
  const spans = names.flatMap((name) => runsOf(name, HOST)).filter((span) => overlap(span) * 5 > time.end - time.start);
  const most = spans.reduce((most, span) => Math.max(most, overlap(span)), 0);
  return spans.filter((span) => overlap(span) * 2 >= most).sort((a, b) => a.end - a.start - (b.end - b.start))[0];
}

// Selects the gap that holds a stretch of idle time, with its cause. Returns the gap.
function selectIdle(time, blamed) {
  const all = gaps(), middle = (time.start + time.end) / 2;
  const at = all.findIndex(({ start, end }) => start <= middle && middle <= end), gap = all[at] ?? time;
  const cause = causeOf(time, blamed ? [blamed] : summary.idle_causes.slice(0, 20).map(({ name }) => name));
  select(null);
  Object.assign(selection, { time: gap, event: cause, place: { idle: `${time.start},${time.end}`, ...(blamed && { cause: blamed }) } });
  viewport.scrollTop = 0;
  if (cause) reveal(cause);
  fillDetails(
    "No work on " + data.busiest,
    paragraph(`${duration((gap.end - gap.start) / 1000)} from ${moment(gap.start, (gap.end - gap.start) / 100)}`),
    cause ? element("p", { id: "cause" }, "Meanwhile, the host is in ", eventLink(cause), ".") : blamed ? paragraph("Cause: " + brief(blamed)) : "",
    at < 0 ? "" : stepper("Gap, by length,", all, at, goToIdle),
  );
  return gap;
}

function goToIdle(time, blamed) {
  keepInHistory();
  frame(selectIdle(time, blamed), 0.3);
  scrollToTimeline();
}

// `place` is what a piece of advice has.
function goToPlace({ work, host, idle, request, step }) {
  if (work) goToName(work[0], work[1] ? [work[1]] : WORK);
  else if (idle) goToIdle(timeFrom(idle[0], idle[1]), idle[2]);
  else if (host !== undefined) goToName(host, HOST);
  else goTo((summary.requests[request] ?? summary.steps[step]).event);
}
