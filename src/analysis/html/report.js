// Fills in the figures and the tables.
function showHeader() {
  const found = summary.bottleneck;
  document.title = data.title + " · tenzr report";
  byId("title").textContent = data.title;
  byId("verdict").textContent = data.verdict;
  byId("footer").textContent = "Written by tenzr " + data.version;
  const figures = [["Duration", duration(summary.total_duration_us)], ["Events", count(summary.total_events)]];
  if (summary.devices.length) {
    const ratio = found.compute_to_comm_ratio;
    figures.push(["Kernel runs", count(summary.kernels.reduce((sum, kernel) => sum + kernel.count, 0))]);
    if (found.memory_transfer_pct > 0) figures.push(["Transfers, of busy time", percent(found.memory_transfer_pct)]);
    if (found.collective_comm_pct > 0) {
      figures.push(["Collectives, of busy time", percent(found.collective_comm_pct)]);
      if (ratio !== null) figures.push(["Compute to communication", ratio.toFixed(2) + " : 1"]);
    }
  }
  for (const [name, value] of figures) {
    byId("figures").append(element("div", {}, element("dt", {}, name), element("dd", {}, value)));
  }
  for (const warning of summary.warnings) byId("warnings").append(element("li", {}, warning));
  for (const { text, place } of data.advice) {
    const parts = text.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));
    byId("advice").append(element("li", {}, ...parts, place ? link("Show", () => goToPlace(place)) : ""));
  }
  byId("advice").parentNode.hidden = !data.advice.length;
}

// The parts are those that the advice speaks of, and so are their percentages.
function showDevice(device) {
  const idleUs = data.run_us - device.busy_us, syncUs = Math.min(device.exposed_sync_us ?? 0, idleUs);
  const parts = [
    ["kernel", "Compute", device.compute_us],
    ["collective", "Exposed collectives", device.exposed_collective_us, device.collective_us],
    ["transfer", "Exposed transfers", device.exposed_transfer_us, device.transfer_us],
    ["sync", "No work while the host synchronises", syncUs],
    ["idle", summary.has_whole_timeline ? "No work" : "Unknown", idleUs - syncUs],
  ].filter(([, , us, all]) => (all ?? us) > 0);
  const bar = element("div", { className: "bar" });
  const legend = element("div", { className: "legend" });
  for (const [kind, name, us, all] of parts) {
    const pct = share(us, data.run_us);
    bar.append(element("div", { title: name, style: `width:${pct}%;background:var(--${kind})` }));
    const time = duration(us) + (all > us ? " of " + duration(all) : "");
    legend.append(element("span", {}, swatch(kind), name + " ", element("b", {}, percent(pct)), " · " + time));
  }
  const note = element("span", { className: "note" }, `busy for ${duration(device.busy_us)} of ${duration(data.run_us)}`);
  byId("devices").append(element("div", { className: "device" }, element("b", {}, device.name), note, bar, legend));
}

function showTimeline() {
  const titles = {
    kernel: "Kernel or memset", transfer: "Copy", collective: "Collective", scope: "Scope around GPU work",
    summary: "Summary of GPU work", host: "Host span", sync: "Host waiting for a GPU", instant: "Instant", wait: "Selected work in the queue",
  };
  const kinds = new Set([...data.timeline.names.map(([, kind]) => kind), events.some(({ wait }) => wait) && "wait"]);
  for (const kind in titles) if (kinds.has(kind)) byId("colours").append(element("span", {}, swatch(kind), titles[kind]));
  const held = data.timeline.events.length / 5;
  if (held < summary.total_events) {
    byId("hint").append(` It holds ${count(held)} of ${count(summary.total_events)} events, and shades the time of the other GPU work. The figures cover all.`);
  }
  layOut();
  // Starting and stopping a profiler can take far longer than what it recorded.
  const work = extentOf(events.filter(({ isWork }) => isWork));
  if (work.end > work.start && work.end - work.start < totalNs / 10) frame(work);
  startFollowingAddress();
}

// A table has the short form of a long signature. The whole is its cell's title.
const shortNames = new Map(data.short_names);
const rowName = ({ name }) => shortNames.get(name) ?? brief(name);

// `columns` follow the name, each as [heading, key, format]. `go` takes a row to the timeline.
function showTable(id, rows, columns, { go, isSorted = true, limit = 15, last } = {}) {
  const section = byId(id);
  section.hidden = !rows.length;
  const body = element("tbody");
  const filter = element("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter by name", hidden: rows.length < 6 });
  const more = element("button", { className: "more" }), none = element("p", { className: "note", role: "status" });

  function cell(row, [title, key, format]) {
    const node = element("td", {}, row[key] === null ? "" : format(row[key]));
    node.dataset.title = title;
    return key === "share" ? Object.assign(node, { className: "share", style: `--share:${row.share}%` }) : node;
  }
  function render() {
    const wanted = filter.value.toLowerCase();
    const matching = rows.filter((row) => [row.name, brief(row.name), rowName(row)].some((name) => name.toLowerCase().includes(wanted)));
    body.replaceChildren(...[...matching.slice(0, limit), ...(last ? [last] : [])].map((row) => {
      const text = rowName(row), shown = go && row !== last ? link(text, () => go(row)) : text;
      const name = element("td", { className: "name", title: row.name }, row.kind ? swatch(row.kind) : "", shown);
      return element("tr", { className: row === last ? "typical" : "" }, name, ...columns.map((column) => cell(row, column)));
    }));
    none.hidden = matching.length > 0;
    none.textContent = none.hidden ? "" : `No name contains “${filter.value}”.`;
    more.hidden = matching.length <= limit;
    more.textContent = `Show more (${count(matching.length - limit)} left)`;
  }
  const headings = [["Name", "name"], ...columns].map(([title, key]) => {
    const heading = element("th", { scope: "col" }, element("button", {}, title));
    heading.onclick = () => {
      const present = heading.getAttribute("aria-sort");
      const ascending = present ? present === "descending" : key === "name";
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
      const value = (row) => (key === "name" ? rowName(row).toLowerCase() : row[key]);
      rows.sort((a, b) => ((value(a) > value(b)) - (value(a) < value(b))) * (ascending ? 1 : -1));
      render();
    };
    return heading;
  });
  if (isSorted) headings[1].setAttribute("aria-sort", "descending");
  filter.oninput = render;
  more.onclick = () => { limit += 500; render(); };
  section.firstChild.append(filter);
  const table = element("table", {}, element("thead", {}, element("tr", {}, ...headings)), body);
  section.append(table, none, more);
  render();
}

const byName = (kinds) => ({ go: (row) => goToName(row.name, kinds ?? [row.kind]) });

function showTables() {
  const work = summary.kernels.concat(summary.transfers);
  const allUs = work.reduce((sum, row) => sum + row.total_us, 0);
  work.forEach((row) => (row.share = share(row.total_us, allUs)));
  const columns = [
    ["Total", "total_us", duration], ["Share", "share", percent], ["Count", "count", count],
    ["Mean", "mean_us", duration], ["Median", "median_us", duration], ["Min", "min_us", duration], ["Max", "max_us", duration],
  ];
  showTable("kernels", summary.kernels, columns, byName());
  showTable("transfers", summary.transfers, [...columns, ["Bytes", "bytes", size]], byName());
  summary.host_spans.forEach((row) => (row.kind = row.is_sync ? "sync" : "host"));
  showTable("host", summary.host_spans, [["Self", "self_us", duration], columns[0], columns[2]], byName());
  const spell = ({ reason, duration_us, slow_kernels }) =>
    `${reason} for ${duration(duration_us)}` + (slow_kernels.length ? ", slowing " + slow_kernels.slice(0, 3).map(brief).join(", ") : "");
  showTable("hardware", summary.hardware, [
    ["Energy", "energy_j", (joules) => joules.toFixed(2) + " J"],
    ["Peak power", "peak_power_w", (watts) => watts.toFixed(1) + " W"],
    ["Peak memory", "peak_memory_bytes", size],
    ["Throttling", "throttling", (spells) => spells.map(spell).join("; ")],
  ], { isSorted: false });
}

function showAnswers() {
  const times = (...pairs) => pairs.map(([title, key]) => [title, key, duration]);
  const mark = ({ rank }) => (rank === summary.straggler?.rank ? ", the straggler" : "") + ([summary.shown_rank, waiting?.rank].includes(rank) ? ", shown below" : "");
  showTable("ranks", (summary.ranks ?? []).map((row) => ({ ...row, name: `Rank ${row.rank}${mark(row)}` })),
    times(["Total", "total_us"], ["Compute", "compute_us"], ["No work", "idle_us"], ["Collectives", "collective_us"], ["Of it waiting", "collective_wait_us"]),
    { isSorted: false, limit: 64 });
  showTable("collectives", summary.collectives ?? [], [
    ...times(["Transferring", "transfer_us"], ["Waiting", "wait_us"]), ["Runs", "count", count], ["Bandwidth", "bytes_per_second", (rate) => size(rate) + "/s"],
  ], { ...byName(["collective", ...HOST]), isSorted: false });

  const [slowest] = summary.requests;
  showTable("requests", summary.requests.map((row) => ({ ...row, name: `${row.name} ${row.trace_id}` })),
    times(["Total", "total_us"], ["Kernels", "device_us"], ["Queue", "queue_wait_us"], ["Transfers", "transfer_us"], ["Host", "host_us"]),
    { go: (row) => goTo(row.event), limit: 5, last: summary.requests.length > 2 && { ...slowest.typical, name: "A typical " + brief(slowest.name) } });

  const causes = data.busiest === null ? [] : summary.idle_causes, idleUs = causes.reduce((sum, cause) => sum + cause.idle_us, 0);
  showTable("idle", causes.map((cause) => ({ ...cause, kind: null, share: share(cause.idle_us, idleUs) })),
    [["Time", "idle_us", duration], ["Share", "share", percent]],
    { go: (row) => goToIdle(timeFrom(row.longest_start_us, row.longest_us), row.name), limit: 8 });
  byId("idle").querySelector("h2").textContent = `Why ${data.busiest} had no work`;
  showTable("steps", summary.steps.map((step, at) => ({ ...step, name: /\d$/.test(step.name) ? step.name : `${step.name} ${at}` })),
    times(...STEP_PARTS),
    { go: (row) => goTo(row.event), isSorted: false, last: summary.steps.length > 2 && { ...summary.typical_step, name: "A typical step" } });

  const launched = [["Total", "device_us", duration], ["Count", "count", count]];
  showTable("launchers", summary.launchers, launched, { ...byName([...HOST, "scope"]), limit: 8 });
  showTable("modules", summary.launchers_by_module, launched, { go: (row) => goToName("nn.Module: " + row.name, HOST), limit: 8 });
  showTable("lines", summary.launchers_by_line, launched, { limit: 8 });
}

showHeader();
summary.devices.forEach(showDevice);
if (Number.isInteger(summary.shown_rank)) byId("devices").previousSibling.textContent = `Where the time of rank ${summary.shown_rank} went, over the whole trace`;
byId("devices").parentNode.hidden = !summary.devices.length;
showAnswers();
showTables();
showTimeline();
