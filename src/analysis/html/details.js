// The panel under the timeline: what is selected, with links to what caused it and what it caused.
const details = byId("details");
const MAX_LISTED = 200, MAX_SUMMARIES = 10, MAX_BATCHES = 3, MAX_NAME = 240;
const eventLink = (event) => link(brief(event.name), () => goTo(event));
const paragraph = (...parts) => element("p", {}, ...parts);

function fillDetails(name, ...parts) {
  const focused = details.contains(document.activeElement) ? document.activeElement.className : null;
  const whole = brief(name), heading = element("h3", { className: "name" }, cut(whole, MAX_NAME));
  if (whole.length > MAX_NAME) heading.append(" ", link("Show the whole name", () => heading.replaceChildren(whole)));
  details.replaceChildren(heading, ...parts);
  details.hidden = false;
  // The button that was pressed is gone, and the keyboard must not lose its place.
  if (focused !== null) (details.querySelector(`button[class="${focused}"]:not(.link):enabled`) ?? viewport).focus({ preventScroll: true });
}

// Buttons that go through `members`, from the one at `at`.
function stepper(what, members, at, go) {
  const button = (className, text, to) => element("button", { className, disabled: !members[to], onclick: () => go(members[to]) }, text);
  return paragraph(`${what} ${count(at + 1)} of ${count(members.length)}`, button("previous", "Previous", at - 1), button("next", "Next", at + 1));
}

function requestLines({ trace_id, behind, blocked_in, typical, ...own }) {
  const parts = (split) => [["kernels", "device_us"], ["in the queue", "queue_wait_us"], ["transfers", "transfer_us"], ["on the host", "host_us"]]
    .map(([title, key]) => `${duration(split[key])} ${title}`).join(", ");
  const ahead = behind && summary.requests.find((other) => other.trace_id === behind.trace_id);
  const whose = ahead ? [" of ", link(`${brief(ahead.name)} ${ahead.trace_id.slice(0, 8)}`, () => goTo(ahead.event))] : [];
  return [
    paragraph(`Trace ${trace_id}: ${parts(own)}.`),
    paragraph(`A typical one takes ${duration(typical.total_us)}: ${parts(typical)}.`),
    behind ? paragraph(`It waited ${duration(behind.overlap_us)}${blocked_in ? " in " + brief(blocked_in) : ""} behind `, element("code", {}, cut(brief(behind.kernel), 100)), ...whose) : "",
  ];
}

const STEP_PARTS = [["Elapsed", "elapsed_us"], ["Compute", "compute_us"], ["Collectives", "exposed_collective_us"], ["Transfers", "exposed_transfer_us"], ["No work", "idle_us"]]
  .filter(([, key]) => (key !== "idle_us" || data.busiest !== null) && summary.steps.some((step) => step[key] > 0));

function stepLines(step) {
  const parts = (step) => STEP_PARTS.map(([title, key]) => `${title.toLowerCase()} ${duration(step[key])}`).join(", ");
  return [
    paragraph(`This step: ${parts(step)}.`, step.lacks_work ? " Much of its work is missing from the trace." : ""),
    summary.steps.length > 1 ? paragraph(`A typical step: ${parts(summary.typical_step)}.`) : "",
  ];
}

// The requests that a batch served, each with the attributes in which they are not all alike.
function batchLines({ spans, shares }, selected) {
  const roots = [...new Set(shares.map((share) => ancestors(share).at(-1) ?? share))];
  const valueOf = (root, key) => root.attributes?.find((pair) => pair[0] === key)?.[1];
  const differs = ([key, value]) => !/^(trace_id|span_id|busy_ns|idle_ns|thread\..*)$/.test(key) && roots.some((other) => valueOf(other, key) !== value);
  const item = (root) => element("li", {},
    root === selected ? element("b", {}, "this request") : link(`${brief(root.name)} ${root.request?.trace_id.slice(0, 8) ?? ""}`, () => goTo(root)),
    ` ${duration((root.end - root.start) / 1000)}`,
    ...(root.attributes ?? []).filter(differs).slice(0, 6).flatMap(([key, value]) => [" ", element("code", {}, `${key}=${cut(value, 40)}`)]));
  const name = spans.length && spans[0] !== selected ? ["The batch ", eventLink(spans[0])] : ["The batch"];
  return [paragraph(...name, ` served ${count(roots.length)} ${roots.length === 1 ? "request" : "requests"}:`), element("ol", { className: "batch" }, ...roots.slice(0, MAX_LISTED).map(item))];
}

function workList(members) {
  const listed = members.filter((member) => member.isWork || member.wait || member.kind === "sync");
  const item = (member) => element("li", {}, swatch(member.kind), eventLink(member), ` ${duration((member.end - member.start) / 1000)}`,
    member.wait ? `, after ${duration(member.wait / 1000)} in the queue` : "");
  const more = listed.length > MAX_LISTED ? [element("li", {}, `and ${count(listed.length - MAX_LISTED)} shorter`)] : [];
  const time = ({ start, end, wait }) => end - start + (wait || 0);
  const longest = [...listed].sort((a, b) => time(b) - time(a)).slice(0, MAX_LISTED).sort((a, b) => a.start - b.start);
  return listed.length ? element("ol", { id: "work" }, ...longest.map(item), ...more) : "";
}

// What a summary says, with a link to it unless it is the selected event.
function sumsLines(event, selected) {
  const { busy, queued, kernels } = event.sums;
  const item = ({ name, kind, runs, total }) => element("li", {}, swatch(kind), brief(name), ` ${duration(total / 1000)} in ${count(runs)} ${runs === 1 ? "run" : "runs"}`);
  const figures = `${event.track.group} was busy for ${duration(busy / 1000)}` + (queued ? `, and the work was queued for ${duration(queued / 1000)}.` : ".");
  return [paragraph(...(event === selected ? [] : [eventLink(event), ": "]), figures), element("ol", { className: "sums" }, ...kernels.map(item))];
}

function select(event) {
  Object.assign(selection, { event, related: null, waiting: null, time: null, place: event ? { event: event.position } : {} });
  details.hidden = !event;
  if (event) {
    const members = family(event), above = ancestors(event), { runs } = event;
    const related = [...members, ...above];
    selection.waiting = related.filter((member) => member.wait);
    if (related.length > 1) selection.related = new Set(related);
    const batches = [...new Set(related.map(({ batch }) => batch).filter((batch) => batch?.shares.length))];
    // A share repeats what its batch's own events say, if the page has those.
    const summaries = members.filter((member) => member.sums && (member === event || !member.isShare || !member.batch.spans.length));
    const chain = above.length > 6 ? [...above.slice(0, 5), above.at(-1)] : above;
    const attributes = (event.attributes ?? []).flatMap(([key, value]) => [element("dt", {}, key), element("dd", {}, value)]);
    fillDetails(
      event.name,
      paragraph(eventLine(event), event.wait ? ` · after ${duration(event.wait / 1000)} in the queue` : "", ` · ${event.track.heading}, ${event.track.name}`),
      ...(event.request ? requestLines(event.request) : []),
      ...(event.step ? stepLines(event.step) : []),
      above.length ? element("p", { id: "above" }, event.isWork ? "Launched by " : "Under ", ...chain.flatMap((up, at) => [at ? " ← " : "", eventLink(up)])) : "",
      runs.length > 1 ? stepper("Run", runs, runs.indexOf(event), goTo) : "",
      ...summaries.slice(0, MAX_SUMMARIES).flatMap((member) => sumsLines(member, event)),
      workList(members.filter((member) => member !== event)),
      ...batches.slice(0, MAX_BATCHES).flatMap((batch) => batchLines(batch, event)),
      batches.length > MAX_BATCHES ? paragraph(`It was in ${count(batches.length - MAX_BATCHES)} more batches.`) : "",
      element("dl", {}, ...attributes),
    );
  }
  draw();
}

function selectSample(track, sample) {
  select(null);
  fillDetails(track.name, paragraph(sampleLine(track, sample)));
}
