// The trace's events as objects, in rows and in their tree. Times are nanoseconds from its start.
const WORK = ["kernel", "memset", "transfer", "collective"];
const FOLDED_ROWS = 6, MAX_ROWS = 200;
const events = [], runsByName = new Map();

// Adds the events of one rank, and returns its tracks. `rank` is set only beside another rank.
function addEvents({ names, waits, sums, batches, attributes, events: flat, tracks }, offset, rank) {
  const first = events.length, isShownRank = first === 0;
  const byId = new Map(tracks.map((track) => [track.id, {
    ...track, isShownRank, heading: rank ? `${rank} · ${track.group}` : track.group, otherRows: [], workRows: [],
    shades: track.shades.map(([start, end, busy]) => [start + offset, end + offset, busy]),
  }]));
  // A kernel, a scope and a host span that share a name are different things.
  const runsByIndex = names.map(() => []);
  for (let at = 0; at < flat.length; at += 5) {
    const index = flat[at + 2], [name, kind] = names[index], position = at / 5, start = flat[at] + offset;
    const event = {
      start, end: start + flat[at + 1], name, kind, index, position: first + position, track: byId.get(flat[at + 3]),
      isWork: WORK.includes(kind), wait: waits[position], attributes: attributes?.[position], children: [], runs: runsByIndex[index],
    };
    if (sums[position]) {
      const [busy, queued, kernels] = sums[position];
      event.sums = { busy, queued, kernels: kernels.map(([index, runs, total]) => ({ name: names[index][0], kind: names[index][1], runs, total })) };
    }
    events.push(event);
    event.runs.push(event);
    // Each event takes the first row that is free. For nested calls that is their depth. Device work
    // has rows of its own, so that it does not jump about under the scopes around it.
    const rows = event.isWork ? event.track.workRows : event.track.otherRows;
    event.row = rows.find((row) => row.at(-1).end <= event.start) ?? (rows.length < MAX_ROWS ? rows[rows.push([]) - 1] : null);
    event.row?.push(event);
  }
  for (let at = 0; at < flat.length; at += 5) {
    const event = events[first + at / 5];
    if (flat[at + 4] >= 0) (event.parent = events[first + flat[at + 4]]).children.push(event);
  }
  if (isShownRank) {
    names.forEach(([name], index) => runsByName.set(name, [...(runsByName.get(name) ?? []), runsByIndex[index]]));
    joinBatches(batches);
  }
  for (const track of byId.values()) {
    if (track.shades.length && !track.workRows.length) track.workRows.push([]);
    track.rows = track.otherRows.concat(track.workRows);
    track.unfolded = track.workRows.length > 0 && track.rows.length <= 2 * FOLDED_ROWS;
  }
  return [...byId.values()].filter((track) => track.rows.length);
}

// A batch has the spans that hold its work, and a share in each request that it served.
function joinBatches(members) {
  const batches = new Map();
  for (const [position, id, isShare] of members) {
    if (!batches.has(id)) batches.set(id, { spans: [], shares: [] });
    const event = Object.assign(events[position], { batch: batches.get(id), isShare });
    event.batch[isShare ? "shares" : "spans"].push(event);
  }
}

const { waiting } = data;
const shownTracks = addEvents(data.timeline, 0, waiting && `Rank ${summary.shown_rank}, the straggler`);
const tracks = [...(waiting ? addEvents(waiting.timeline, waiting.offset_ns, `Rank ${waiting.rank}, which waits`) : []), ...shownTracks];
summary.requests.forEach((request, position) => ((request.event = events[data.timeline.requests[position]]).request = request));
summary.steps.forEach((step, position) => ((step.event = events[data.timeline.steps[position]]).step = step));

// The position of the first event of a row that ends at or after `time`.
function firstFrom(row, time) {
  let low = 0, high = row.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (row[middle].end < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

function ancestors(event) {
  const found = [];
  for (let above = event.parent; above; above = above.parent) found.push(above);
  return found;
}

// The event and all that is under it, by start. That includes the work of the batches that served it.
function family(event) {
  const found = new Set([event]);
  for (const member of found) {
    for (const child of member.children) found.add(child);
    if (member.isShare) for (const span of member.batch.spans) found.add(span);
  }
  return [...found].sort((a, b) => a.start - b.start);
}

// From the first submit or start among some events to their last end.
const extentOf = (members) => members.reduce(
  (all, { start, end, wait }) => ({ start: Math.min(all.start, start - (wait ?? 0)), end: Math.max(all.end, end) }),
  { start: Infinity, end: -Infinity },
);
const longestOf = (members) => members.reduce((a, b) => (b.end - b.start > a.end - a.start ? b : a));

