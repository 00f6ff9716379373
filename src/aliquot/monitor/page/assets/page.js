"use strict";

// How page_history.py stores a figure.
const POINTS = 120, FULL = 200, UNKNOWN = 255;
const NEAR_LIMIT = 0.9;
const TIMEOUT_MS = 5000;
// A proxy's path may come with no slash at its end.
const BASE = location.origin + location.pathname.replace(/\/?$/, "/");

const byId = (id) => document.getElementById(id);
let latest = null;

// Users' text only ever becomes a text node or an attribute's value.
function make(tag, attributes, ...children) {
  const drawn = ["svg", "path", "rect"].includes(tag);
  const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}

// Changes only what differs, so that a selection or a tooltip outlives a refresh.
function patch(parent, wanted) {
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  wanted.forEach((node, at) => {
    const old = parent.childNodes[at];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (old.nodeName !== node.nodeName || node.nodeType === Node.TEXT_NODE) old.replaceWith(node);
    else {
      for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of node.attributes) old.setAttribute(name, value);
      patch(old, [...node.childNodes]);
    }
  });
}

function write(id, text) {
  patch(byId(id), [document.createTextNode(text)]);
}

// A newline would vanish, and a direction mark would reorder the text beside it.
const printable = (text) =>
  text.replace(/[\p{Cc}\p{Cf}]/gu, (c) => ({ "\n": "\\n", "\t": "\\t" })[c] ?? `\\u{${c.codePointAt(0).toString(16)}}`);
const percent = (ratio) => (ratio === null ? "?" : `${Math.round(ratio * 100)}%`);
const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const share = (used, of) => (used === null || !of ? null : used / of);

function duration(seconds) {
  if (seconds < 90) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

function memoryText(used, of) {
  const [size, unit] = (of ?? used) >= 2 ** 30 ? [2 ** 30, "GiB"] : [2 ** 20, "MiB"];
  const figure = (bytes) => (bytes / size).toFixed(unit === "GiB" && bytes < 100 * size ? 1 : 0);
  const rest = of !== null ? ` of ${Number(figure(of))} ${unit}` : used !== null ? ` ${unit}` : "";
  return [used === null ? "?" : figure(used), rest];
}

function reading([figure, rest]) {
  return make("span", {}, make("b", {}, figure), make("span", { class: "faint" }, rest));
}

// The seconds that every chart spans. They fill the width from the start, and stretch as history grows.
function span() {
  const { times, snapshot } = latest;
  return Math.max(times.at(-1) - times[0], (snapshot.interval_s * POINTS) / 4);
}

// Unknown figures and missed samples break the line.
function chart(encoded, limit, label) {
  const { times, snapshot } = latest;
  const values = Array.from(atob(encoded), (c) => (c.charCodeAt(0) === UNKNOWN ? null : c.charCodeAt(0) / FULL));
  const top = Math.max(limit ?? 1, ...values), seconds = span(), first = times.length - values.length;
  const y = (value) => (97 - (92 * value) / top).toFixed(1);
  const runs = [];
  values.forEach((value, at) => {
    if (value === null) return;
    const time = times[first + at], step = time - times[first + at - 1];
    if (!at || values[at - 1] === null || step < 0 || step > 2 * snapshot.interval_s + 3) runs.push([]);
    runs.at(-1).push([(100 - (100 * (times.at(-1) - time)) / seconds).toFixed(1), y(value)]);
  });
  const line = (run) => `M${run.join("L")}h0`;
  return make("svg", { class: "chart", viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
    limit && make("path", { class: "limit", d: `M0,${y(limit)}H100` }),
    make("path", { class: "area", d: runs.map((run) => `${line(run)}V100H${run[0][0]}Z`).join("") }),
    make("path", { class: "line", d: runs.map(line).join("") }));
}

function use(kind, text, filled, history) {
  const bar = filled !== null && make("svg", { class: "bar", "aria-hidden": "true" },
    make("rect", { width: percent(Math.min(filled, 1)), height: "100%" }));
  return make("div", { class: `use ${kind}`, role: "cell" }, make("div", {}, make("p", {}, reading(text)), bar), history);
}

function ownerNames({ owner, part }) {
  const job = `${owner.slurm ? "Slurm " : ""}job ${owner.job_id ?? ""}`;
  const [name, ...details] = owner.pod ? [owner.pod, owner.namespace, owner.container] : [owner.user, job].filter(Boolean);
  return [printable(name), printable([...details, part].filter(Boolean).join(" · "))];
}

function row(kind, [name, details], ...cells) {
  return make("div", { class: `row ${kind}`, role: "row" },
    make("div", { class: "owner", role: "rowheader", title: `${name}\n${details}` }, make("b", {}, name), make("small", {}, details)),
    ...cells);
}

function sliceRow(slice, series, device) {
  const { memory_used_bytes: used, memory_limit_bytes: limit, compute_used_ratio: busy, compute_limit_ratio: cap } = slice;
  return row("slice", ownerNames(slice),
    use(share(used, limit) >= NEAR_LIMIT ? "memory near" : "memory", memoryText(used, limit),
      share(used, limit ?? device.memory_total_bytes), chart(series.memory, limit && 1, "Memory history")),
    use("compute", [percent(busy), cap ? ` of ${percent(cap)}` : " no cap"],
      share(busy, cap || 1), chart(series.compute, cap || null, "Compute history")));
}

function unownedRow({ unowned_memory_bytes: used, unowned_compute_ratio: busy, memory_total_bytes: total }) {
  return row("unowned", ["Other processes", "in no slice"],
    use("memory", memoryText(used, null), share(used, total)), use("compute", [percent(busy), ""], busy));
}

function total(kind, title, text, series) {
  return make("div", { class: kind }, make("p", {}, title, reading(text)), chart(series, null, `${title} history`));
}

function card(device, history, wanted) {
  const matches = (...texts) => texts.join(" ").toLowerCase().includes(wanted);
  const all = matches(device.name, device.model, device.uuid);
  const rows = device.slices.flatMap((slice, at) =>
    all || matches(...ownerNames(slice)) ? [sliceRow(slice, history.slices[at], device)] : []);
  if (!all && !rows.length) return null;
  if (all && (device.unowned_memory_bytes || device.unowned_compute_ratio)) rows.push(unownedRow(device));
  const sensor = (value, unit) => `${value === null ? "?" : Math.round(value)} ${unit}`;
  const headings = ["Slice", "Memory, used of granted", "Compute, used of granted"];
  return make("section", { class: device.trouble ? "device troubled" : "device" },
    make("header", {},
      make("h2", { title: printable(device.uuid) }, printable(device.name)),
      make("span", { class: "model faint" }, printable(device.model)),
      make("span", { class: "faint" }, `${sensor(device.temperature_c, "°C")} · ${sensor(device.power_w, "W")}`)),
    device.trouble && make("p", { class: "notice bad" }, printable(device.trouble)),
    make("div", { class: "totals" },
      total("memory", "Memory", memoryText(device.memory_used_bytes, device.memory_total_bytes), history.whole.memory),
      total("compute", "Compute", [percent(device.compute_used_ratio), ""], history.whole.compute)),
    rows.length
      ? make("div", { role: "table", "aria-label": `Slices of ${printable(device.name)}` },
        make("div", { class: "row heading", role: "row" }, ...headings.map((text) => make("span", { role: "columnheader" }, text))),
        ...rows)
      : make("p", { class: "empty" }, "No slices."));
}

function draw() {
  if (!latest) return;
  const { hostname, devices, problems, profiling_paused: paused } = latest.snapshot;
  const slices = devices.flatMap((device) => device.slices), troubled = devices.filter((device) => device.trouble);
  document.title = `${printable(hostname)} · Aliquot`;
  write("host", printable(hostname));
  write("summary", [count(devices.length, "device"), count(slices.length, "slice"), troubled.length && `${troubled.length} in trouble`]
    .filter(Boolean).join(" · "));
  const notices = Object.entries(problems).map(([source, text]) =>
    make("p", { class: "notice" }, make("b", {}, `${printable(source)}: `), printable(text)));
  if (paused) notices.push(make("p", { class: "notice plain" }, "Profiling is paused on this node, so its profiling metrics are absent."));
  patch(byId("notices"), notices);
  const wanted = byId("filter").value.trim().toLowerCase();
  const cards = devices.map((device, at) => card(device, latest.devices[at], wanted)).filter(Boolean);
  const none = devices.length ? "Nothing matches the filter." : "No NVIDIA GPU or Ascend chip found.";
  patch(byId("devices"), cards.length ? cards : [make("p", { class: "empty" }, none)]);
  write("legend", `Charts span ${duration(span())}, sampled every ${duration(latest.snapshot.interval_s)}. ` +
    "A dashed line is the grant. Compute is a share of the whole device. A gap or ? is unknown.");
}

function show(status, outage) {
  write("status", status);
  const asOf = latest ? ` These figures are from ${new Date(latest.sampledAt).toLocaleString()}.` : "";
  write("outage", outage ? outage + asOf : "");
  byId("outage").hidden = !outage;
  document.body.classList.toggle("stale", Boolean(outage));
}

async function refresh() {
  const reply = await fetch(`${BASE}api/v1/history`, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (reply.status === 503 && !latest) return show("Waiting for the first sample");
  if (!reply.ok) return show("Not answering", `The exporter is not answering (HTTP ${reply.status}).`);
  const age = Number(reply.headers.get("X-Sample-Age-Seconds"));
  const fresh = await reply.json();
  if (fresh.snapshot.time !== latest?.snapshot.time) {
    latest = { ...fresh, sampledAt: Date.now() - 1000 * age };
    draw();
  }
  if (age > 3 * latest.snapshot.interval_s + 10) show("Stalled", "The exporter answers, but has stopped sampling.");
  else show("Live");
}

async function poll() {
  if (!document.hidden || !latest) await refresh().catch(() => show("Not answering", "The exporter is not answering."));
  setTimeout(poll, 1000 * Math.min(Math.max(latest?.snapshot.interval_s ?? 0, 1), 3));
}

byId("metrics").href = `${BASE}metrics`;
byId("filter").addEventListener("input", draw);
poll();
