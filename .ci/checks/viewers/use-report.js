// Usage: node use-report.js TENZR CHROMIUM FOLDER DEMO_TRACE. Run by .ci/checks/html-report.
"use strict";
const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { writeFileSync } = require("node:fs");
const { chromium } = require("playwright-core");

const [tenzr, executablePath, folder, demo] = process.argv.slice(2);
const FIXTURE = "tests/fixtures/format-1.json";
const WIDE = { viewport: { width: 1280, height: 1000 } };
const PHONE = { viewport: { width: 390, height: 800 }, hasTouch: true };
const kernel = (name, ts, dur, tid = 7) => ({ ph: "X", cat: "kernel", name, pid: 0, tid, ts, dur });

// Five requests, of which the last waits behind the one before it.
function service() {
  const span = (trace, id, parent, name, from, to, values = {}) => ({
    traceId: String(trace).repeat(32), spanId: String(id).repeat(16), parentSpanId: parent ? String(parent).repeat(16) : "", name,
    startTimeUnixNano: String(2e12 + from * 1000), endTimeUnixNano: String(2e12 + to * 1000),
    attributes: Object.entries(values).map(([key, intValue]) => ({ key, value: { intValue } })),
  });
  const request = (trace, start, wait, length) => [
    span(trace, 1, 0, "request", start, start + wait + length + 200, { "user.id": trace * 111 }),
    span(trace, 2, 1, "tokenize", start, start + 100),
    span(trace, 3, 1, "gpu_kernel: matmul", start + 100 + wait, start + 100 + wait + length, { "gpu.queue_wait_us": wait }),
  ];
  const spans = [[1, 0, 0, 500], [2, 1000, 0, 500], [3, 2500, 0, 500], [4, 4000, 0, 3000], [5, 4100, 2900, 500]].flatMap((it) => request(...it));
  return { resourceSpans: [{ scopeSpans: [{ spans }] }] };
}

// A request whose kernels are known only from its summary.
function summed() {
  const attributes = (values) => Object.entries(values).map(([key, intValue]) => ({ key, value: { intValue } }));
  const span = (spanId, parentSpanId, name, from, to) =>
    ({ traceId: "1".repeat(32), spanId, parentSpanId, name, startTimeUnixNano: String(2e12 + from * 1000), endTimeUnixNano: String(2e12 + to * 1000) });
  const runs = (name, count, total) => ({ name, attributes: attributes({ "gpu.count": count, "gpu.duration_us": total, "gpu.max_us": 20 }) });
  const summary = {
    ...span("02", "01", "gpu_summary", 100, 950), attributes: attributes({ "gpu.busy_us": 700, "gpu.kernel_count": 60, "gpu.queue_wait_us": 30 }),
    events: [runs("gemm", 40, 600), runs("<b>softmax</b>", 20, 100)],
  };
  return { resourceSpans: [{ scopeSpans: [{ spans: [span("01", "", "request", 0, 1000), summary] }] }] };
}

// Steps that wait for a loader, with a backward pass on another thread, below many other threads.
function training() {
  const host = (name, tid, ts, dur, args) => ({ ph: "X", cat: args ? "cuda_runtime" : "cpu_op", name, pid: 1, tid, ts, dur, args });
  let start = 0;
  const steps = [4000, 4000, 6000, 4000].flatMap((loading, at) => {
    const [from, loaded] = [start, start + loading], args = { correlation: at + 1 }, forward = { correlation: at + 11 };
    start = loaded + 3000;
    return [
      host("ProfilerStep#" + at, 90, from, loading + 3000), host("DataLoader", 90, from, loading), host("MmBackward", 91, loaded, 20),
      host("cudaLaunchKernel", 90, loaded, 1, forward), { ...kernel("forward", loaded + 10, 10), args: forward },
      host("cudaLaunchKernel", 91, loaded + 1, 5, args), { ...kernel("backward_gemm", loaded + 20, 2980), args },
    ];
  });
  return [...steps, ...Array.from({ length: 30 }, (_, tid) => host("poll", tid + 1, 0, 1))];
}

const ways = {
  async "names stay text, tables sort, and the timeline zooms"(open) {
    const page = await open(FIXTURE), hostile = '</script><img src=x onerror="window.injected=1">';
    const names = () => page.locator("#kernels td.name").allTextContents();
    const picture = () => page.evaluate(() => canvas.toDataURL());
    assert.ok(await page.evaluate(() => !window.injected && !document.querySelector("img")));
    assert.equal(await page.evaluate(() => performance.getEntriesByType("resource").length), 0);
    assert.equal(await page.textContent("#verdict"), "compute");
    assert.match(await page.textContent("#hardware"), /thermal/);
    assert.match(await page.textContent("#colours"), /Kernel.*Copy.*Collective.*Host span/);
    assert.equal((await names())[0], "matmul");
    await page.click("#kernels th:nth-child(2)");
    assert.equal((await names()).at(-1), "matmul");
    await page.click("#kernels th:nth-child(1)");
    assert.equal((await names())[0], hostile);
    // The advice and the bar give one percentage for one thing.
    const [, computePct] = (await page.textContent("#advice")).match(/Compute takes .*?\((\S+%)/);
    assert.ok((await page.textContent("#devices")).includes("Compute " + computePct));

    const whole = await picture();
    await page.click("#zoom-in");
    assert.notEqual(await picture(), whole);
    await page.click("#zoom-fit");
    assert.equal(await picture(), whole);
    const seen = await page.evaluate(() => {
      const { left, top, width, height } = canvas.getBoundingClientRect(), tips = new Set();
      for (let y = 0; y < height; y += 6) {
        for (let x = 0; x < width; x += 12) {
          canvas.dispatchEvent(new PointerEvent("pointermove", { clientX: left + x, clientY: top + y }));
          if (!tooltip.hidden) tips.add(tooltip.textContent);
        }
      }
      return [...tips].join("\n");
    });
    for (const tip of [/^matmul/m, /^softmax/m, /^request/m, /^hw.power300 W/m]) assert.match(seen, tip);
    await page.hover("#timeline");
    await page.mouse.wheel(0, -300);
    await page.waitForFunction(() => view.length < totalNs);
    return page;
  },

  async "one click leads from the slowest request to its kernels, waits and attributes"(open) {
    const page = await open(service());
    await page.click("#requests tbody button");
    const details = await page.textContent("#details");
    for (const part of ["Trace 5555", "matmul 500.00 µs, after 2.90 ms in the queue", "behind matmul of request 4444", "user.id555"]) {
      assert.ok(details.includes(part), `${part} is not in: ${details}`);
    }
    await page.click("#work button");
    assert.match(await page.textContent("#details"), /Launched by request.*Run 5 of 5/);
    await page.click("#details .previous");
    assert.match(await page.textContent("#details"), /3\.00 ms.*Run 4 of 5/);
    await page.click("#above button");
    assert.match(await page.textContent("#details"), /Trace 4444/);
    await page.click("#advice button");
    assert.match(await page.textContent("#details"), /Trace 5555/);
    return page;
  },

  async "a request and a kernel's row lead to a summary, and no time is called idle"(open) {
    const page = await open(summed());
    assert.equal(await page.textContent("#verdict"), "compute");
    assert.doesNotMatch(await page.textContent("#devices"), /No work/);
    assert.ok(await page.isHidden("#idle"));
    await page.click("#kernels button.link >> text=gemm");
    assert.match(await page.textContent("#details"), /^gpu_summary.*busy for 700\.00 µs.*gemm 600\.00 µs in 40 runs<b>softmax<\/b>/);
    await page.click("#requests tbody button");
    assert.match(await page.textContent("#details"), /700\.00 µs kernels, 30\.00 µs in the queue.*gemm 600\.00 µs in 40 runs/);
    return page;
  },

  async "a row and the longest gap lead to the timeline, with next and previous"(open) {
    const page = await open([kernel("a", 2e6, 10), kernel("b", 2e6 + 510, 20), kernel("a", 2e6 + 730, 15), kernel("z", 0, 1), kernel("c", 1e6, 1e6)]);
    await page.click("#kernels button.link >> text=/^a$/");
    assert.match(await page.textContent("#details"), /starts at 2\.00073\d* s.*Run 2 of 2/);
    assert.ok(await page.evaluate(() => view.length < 1e5));
    await page.click("#advice li:has-text('longest gap') button");
    assert.match(await page.textContent("#details"), /1000\.00 ms.*1 of 3/);
    await page.click("#details .next");
    assert.match(await page.textContent("#details"), /500\.00 µs.*2 of 3/);
    return page;
  },

  async "the keyboard reads every event and folds a track"(open) {
    const call = (depth) => ({ ph: "X", name: "call " + depth, pid: 1, tid: 1, ts: depth, dur: 100 - 2 * depth });
    const page = await open([kernel("first", 10, 10), kernel("second", 40, 10), ...Array.from({ length: 9 }, (_, depth) => call(depth))]);
    const selected = async (key) => (await page.keyboard.press(key), page.textContent("#details h3"));
    while (!(await page.evaluate(() => document.activeElement === viewport))) await page.keyboard.press("Tab");
    assert.deepEqual([await selected("ArrowRight"), await selected("ArrowRight")], ["first", "second"]);
    for (let depth = 0; depth < 9; depth++) assert.equal(await selected("ArrowDown"), "call " + depth);
    assert.ok(await page.evaluate(() => tracks[1].unfolded));
    await page.keyboard.press("Space");
    assert.ok(await page.evaluate(() => !tracks[1].unfolded));
    return page;
  },

  async "a finger reads an event, and narrow windows keep their names and their plot"(open) {
    await open(service(), { viewport: { width: 800, height: 900 } });
    const page = await open(service(), PHONE);
    assert.ok(await page.evaluate(() => frameSize.plot > 240));
    assert.ok((await page.locator("#kernels td.name").first().boundingBox()).width > 300);
    await page.tap("#timeline", { position: await page.evaluate(() => ({ x: xOf(5e6), y: bands[1].top + 12 })) });
    assert.match(await page.textContent("#details"), /^matmul.*3\.00 ms/);
    return page;
  },

  async "350,000 kernels back to back are drawn as busy, and a sparse stream is not"(open) {
    let ts = 0;
    const full = Array.from({ length: 350_000 }, (_, at) => kernel("k", (ts += at <= 150_000 ? 1 : 2), at < 150_000 ? 1 : 2));
    const sparse = Array.from({ length: 10_000 }, (_, at) => kernel("s", at * 55, 3, 10));
    const page = await open([...sparse, ...full]);
    const { darkness, names, reads, ms } = await page.evaluate(() => {
      const darkness = (band) => 1 - pen.getImageData(Math.round(xOf(totalNs / 8)), band.top + 10, 1, 1).data[0] / 255;
      let reads = 0;
      Object.defineProperty(canvas, "clientWidth", { get: () => (reads++, frameSize.width) });
      const started = performance.now();
      for (let frame = 0; frame < 10; frame++) draw();
      return { darkness: bands.slice(1).map(darkness), names: tracks.map(({ name }) => name), reads, ms: (performance.now() - started) / 10 };
    });
    assert.deepEqual(names, ["thread 7", "thread 10"]);
    assert.ok(darkness[0] > 0.6 && darkness[1] > 0.1 && darkness[1] < 0.35, String(darkness));
    assert.equal(reads, 0);
    console.log(`html-report: a redraw of 200,000 events took ${ms.toFixed(1)} ms`);
    return page;
  },

  async "odd names keep their place, the filter goes by what is shown, and dips survive"(open) {
    const pools = [1, 2].map((at) => kernel(`void at::native::(anonymous namespace)::max_pool_${at}`, at * 10, 5));
    const power = Array.from({ length: 20_000 }, (_, at) => ({ ph: "C", name: "hw.power", pid: 5, ts: at / 10, args: { value: at === 7777 ? 3 : 300 } }));
    const page = await open([...pools, kernel("x".repeat(300), 40, 5), kernel("", 50, 5), kernel("a`b", 60, 2000), kernel("y", 2100, 5), ...power], PHONE);
    assert.deepEqual(await page.locator("#advice code").allTextContents(), ["a'b"]);
    assert.ok((await page.locator("#kernels td.name").allTextContents()).includes("(unnamed)"));
    assert.ok(await page.evaluate(() => data.timeline.counters[0].samples.some(([, watts]) => watts === 3)));
    await page.click("#kernels button.link:has-text('xxxx')");
    assert.match(await page.textContent("#details h3"), /x… Show the whole name$/);
    await page.click("#details h3 button");
    assert.equal(await page.textContent("#details h3"), "x".repeat(300));
    await page.fill("#kernels input", "nothing");
    assert.match(await page.innerText("#kernels"), /No name contains “nothing”/);
    await page.fill("#kernels input", "at::native::max_pool");
    assert.equal(await page.locator("#kernels tbody tr").count(), 2);
    return page;
  },

  async "a long signature has its short form in a table, and is whole in the details"(open) {
    const signature = `void lib::scale<4, lib::Mul<float> >(${"float*, ".repeat(20)}int)`;
    const page = await open([kernel(signature, 0, 5)]);
    assert.match(await page.textContent("#kernels td.name"), /^scale<4, Mul<float>> #[0-9a-f]{6}$/);
    await page.click("#kernels button.link");
    assert.ok(signature.endsWith(await page.textContent("#details h3")));
    return page;
  },

  async "a folder of ranks has a row for each, and a waiting rank beside the straggler"(open) {
    const page = await open("tests/fixtures/cases/straggler");
    assert.equal(await page.locator("#ranks tbody tr").count(), 8);
    assert.match(await page.textContent("#ranks"), /Rank 5, the straggler, shown below/);
    assert.doesNotMatch(await page.textContent("#collectives"), /Mean/);
    const headings = await page.evaluate(() => bands.map(({ heading }) => heading).join("\n"));
    assert.match(headings, /Rank \d, which waits[^]*Rank 5, the straggler/);
    await page.click("#advice button");
    assert.match(await page.textContent("#details"), /^gemm.*Rank 5, the straggler/);
    return page;
  },

  async "the demo's slowest request leads to its batch's kernels and its other requests"(open) {
    let page;
    for (const options of [{ ...WIDE, colorScheme: "dark" }, PHONE, WIDE]) {
      page = await open(demo, options);
      await page.click("#requests tbody button");
      assert.match(await page.textContent("#work"), /matmul [\d.]+ ms/);
      assert.match(await page.textContent("#work"), /in the queue/);
      const others = await page.locator("#details .batch li").allTextContents();
      assert.equal(others.length, 4);
      assert.equal(new Set(others.map((line) => line.match(/ \S+=.*/)[0])).size, 4, others.join("\n"));
      const { isBright, least } = await page.evaluate(() => {
        const longest = longestOf(runsOf("matmul", WORK));
        // The contrast of every label that is drawn, dimmed or not, with what lies under it.
        const luminance = (rgb) => rgb.map((c) => (c / 255 <= 0.04 ? c / 3295 : ((c / 255 + 0.055) / 1.055) ** 2.4)).reduce((sum, c, at) => sum + c * [0.2126, 0.7152, 0.0722][at], 0.05);
        const contrasts = [], write = pen.fillText;
        pen.fillText = (text, x, y) => {
          const under = [...pen.getImageData(x, y, 1, 1).data];
          const ink = pen.fillStyle.match(/\w\w/g).map((hex, at) => parseInt(hex, 16) * pen.globalAlpha + under[at] * (1 - pen.globalAlpha));
          if (under[3]) contrasts.push(Math.exp(Math.abs(Math.log(luminance(ink) / luminance(under.slice(0, 3))))));
          write.call(pen, text, x, y);
        };
        const before = { ...view };
        show(firstNs, totalNs);
        show(before.start, before.length);
        delete pen.fillText;
        return { isBright: selection.related.has(longest), least: Math.min(...contrasts) };
      });
      assert.ok(isBright && least >= 4, `the least contrast is ${least}`);
      await page.locator("#explorer").screenshot({ path: `${folder}/demo-${options.colorScheme ?? options.viewport.width}.png` });
    }
    await page.click("#work button >> text=matmul");
    assert.match(await page.textContent("#details"), /^matmul.*served 4 requests/);
    return page;
  },

  async "the address holds the view, through a reload and Back"(open) {
    const page = await open(service());
    const state = () => page.evaluate(() => [Math.round(view.start), Math.round(view.length), details.hidden ? "" : details.querySelector("h3").textContent]);
    const isSaved = () => page.waitForFunction(() => location.href === address());
    const first = await state();
    await page.click("#requests tbody button");
    await page.click("#zoom-in");
    const zoomed = await state();
    await isSaved();
    await page.reload();
    assert.deepEqual(await state(), zoomed);
    await page.click("#idle tbody button");
    const idle = await state();
    await isSaved();
    await page.reload();
    assert.deepEqual(await state(), idle);
    await page.goBack();
    assert.deepEqual(await state(), zoomed);
    await page.goBack();
    assert.deepEqual(await state(), first);
    return page;
  },

  async "a kernel, a scope and a host span that share a name keep to their kinds"(open) {
    const host = (ts) => ({ ph: "X", cat: "cpu_op", name: "attention", pid: 1, tid: 1, ts, dur: 400 });
    const scope = { ...kernel("attention", 0, 900), cat: "gpu_user_annotation" };
    const page = await open([scope, kernel("attention", 10, 20), kernel("attention", 500, 30), host(0), host(400), host(800)]);
    await page.click("#kernels button.link");
    assert.match(await page.textContent("#details"), /^attentionkernel.*Run 2 of 2/);
    assert.ok(await page.evaluate(() => getComputedStyle(details.querySelector(".next")).opacity < 0.6));
    await page.click("#host button.link");
    assert.match(await page.textContent("#details"), /^attentionhost.*Run 1 of 3/);
    assert.doesNotMatch(await page.textContent("#figures"), /Collectives|communication/);
    return page;
  },

  async "a gap has one length and shows its cause, and a step has its parts"(open) {
    const page = await open(training());
    await page.click("#advice li:has-text('longest gap') button");
    const gap = await page.textContent("#details");
    assert.match(gap, /6\.01 ms from.*the host is in DataLoader/);
    await page.click("#advice li:has-text('DataLoader') button");
    assert.equal(await page.textContent("#details"), gap);
    assert.ok(await page.evaluate(() => {
      const top = bands.find(({ track }) => track === selection.event.track).top - viewport.scrollTop;
      return top > 0 && top < frameSize.height;
    }));
    assert.match(await page.textContent("#steps thead"), /ElapsedComputeNo work/);
    await page.click("#steps button.link >> text=ProfilerStep#2");
    assert.match(await page.textContent("#details"), /This step: elapsed 9\.00 ms, compute 2\.99 ms, no work 6\.01 ms.*A typical step: elapsed 7\.00 ms/);
    assert.match(await page.textContent("#work"), /backward_gemm/);
    return page;
  },

  async "Up and Down keep their place in time"(open) {
    const whole = { ph: "X", name: "main", pid: 1, tid: 1, ts: 0, dur: 1000 };
    const page = await open([whole, ...Array.from({ length: 10 }, (_, at) => kernel("k" + at, at * 100, 50))]);
    await page.focus("#viewport");
    for (const key of ["ArrowRight", "ArrowRight", "ArrowDown", "ArrowUp"]) await page.keyboard.press(key);
    assert.equal(await page.textContent("#details h3"), "k1");
    return page;
  },
};

async function main() {
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  let made = 0;
  const fits = async (page) => assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), "the page is too wide");
  async function open(trace, options = WIDE) {
    const stem = `${folder}/${++made}`;
    if (typeof trace !== "string") writeFileSync(stem + ".json", JSON.stringify(trace));
    execFileSync(tenzr, ["report", typeof trace === "string" ? trace : stem + ".json", "--html", stem + ".html"]);
    const page = await browser.newPage(options);
    page.on("pageerror", (error) => (console.error(error), (process.exitCode = 1)));
    await page.goto(`file://${stem}.html`);
    await fits(page);
    return page;
  }
  try {
    for (const [way, use] of Object.entries(ways)) {
      const page = await use(open);
      await fits(page);
      await page.screenshot({ path: `${folder}/${made}.png`, fullPage: true });
      console.log("ok: " + way);
    }
  } finally {
    await browser.close();
  }
}

main().catch((error) => (console.error(error), (process.exitCode = 1)));
