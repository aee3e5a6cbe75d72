// What the page's scripts share. Text from the trace only ever becomes text nodes.
"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const summary = data.summary;
const byId = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function duration(us) {
  if (us === 0) return "0";
  if (us < 1e3) return us.toFixed(2) + " µs";
  return us < 1e6 ? (us / 1e3).toFixed(2) + " ms" : (us / 1e6).toFixed(2) + " s";
}

function size(bytes) {
  const step = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return (bytes / 1024 ** step).toFixed(step ? 1 : 0) + " " + ["B", "KiB", "MiB", "GiB", "TiB"][step];
}

const count = (number) => number.toLocaleString("en");
const percent = (pct) => pct.toFixed(1) + "%";
const share = (part, whole) => (whole > 0 ? (100 * part) / whole : 0);
const brief = (name) => name.replace(/^void /, "").replaceAll("(anonymous namespace)::", "") || "(unnamed)";
const cut = (text, most) => (text.length > most ? text.slice(0, most) + "…" : text);
const swatch = (kind) => element("span", { className: "swatch", style: `background:var(--${kind})` });

const link = (text, onclick) => element("button", { className: "link", onclick }, text);

// A moment in nanoseconds, with as many decimals as it takes to tell `resolution` apart.
function moment(ns, resolution) {
  const [unit, scale] = [["s", 1e9], ["ms", 1e6], ["µs", 1e3], ["ns", 1]].find(([, least]) => Math.max(Math.abs(ns), resolution, 1) >= least);
  const decimals = Math.ceil(Math.log10(scale / Math.max(resolution, 1)) - 1e-9);
  return `${(ns / scale).toFixed(Math.max(decimals, 0))} ${unit}`;
}

// A counter's value, in the unit that tenzr's own samplers give it.
function reading(name, value) {
  if (!name.startsWith("hw.")) return count(value);
  if (/memory\.(usage|limit)/.test(name)) return size(value);
  if (/utilization|ratio/.test(name)) return percent(100 * value);
  if (/throttled/.test(name)) return value ? "yes" : "no";
  const unit = [[/power/, " W"], [/energy/, " J"], [/temperature/, " °C"], [/voltage/, " V"], [/fan/, " rpm"], [/speed/, " Hz"]].find(([pattern]) => pattern.test(name));
  return count(value) + (unit?.[1] ?? "");
}

