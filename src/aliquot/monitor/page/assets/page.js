"use strict";

// How history.py stores a figure.
const POINTS = 120;
const FULL = 200;
const UNKNOWN = 255;

const MIB = 2 ** 20;
const GIB = 2 ** 30;
const NEAR_LIMIT = 0.9;
const TIMEOUT_MS = 5000;
// A proxy's path may come with no slash at its end.
const BASE = location.origin + location.pathname.replace(/\/?$/, "/");

// A chart is 100 by 100, with margins that leave room for its line's width.
const CHART_BASELINE = 97;
const CHART_HEIGHT = 92;

// The exporter's last answer, with the time of its sample by this browser's clock.
let latest = null;

// The document

function byId(id) {
  return document.getElementById(id);
}

// Users' text only ever becomes a text node or an attribute's value. A child that is falsy is left out.
function make(tag, attributes, ...children) {
  const isDrawn = ["svg", "path", "rect"].includes(tag);
  const node = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    node.setAttribute(name, value);
  }
  node.append(...children.filter(Boolean));
  return node;
}

// Changes only what differs, so that a selection or a tooltip outlives a refresh.
function patch(parent, wanted) {
  while (parent.childNodes.length > wanted.length) {
    parent.lastChild.remove();
  }
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) {
      parent.append(node);
    } else if (!old.isEqualNode(node)) {
      patchNode(old, node);
    }
  });
}

function patchNode(old, node) {
  if (old.nodeName !== node.nodeName || node.nodeType === Node.TEXT_NODE) {
    old.replaceWith(node);
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    old.setAttribute(name, value);
  }
  patch(old, [...node.childNodes]);
}

function write(id, text) {
  patch(byId(id), [document.createTextNode(text)]);
}

// Figures in words. Unknown is null.

// A newline would vanish, and a direction mark would reorder the text beside it.
function printable(text) {
  return text.replace(/[\p{Cc}\p{Cf}]/gu, (character) => {
    if (character === "\n") return "\\n";
    if (character === "\t") return "\\t";
    return `\\u{${character.codePointAt(0).toString(16)}}`;
  });
}

function percent(ratio) {
  return ratio === null ? "?" : `${Math.round(ratio * 100)}%`;
}

function plural(count, noun) {
  return count === 1 ? `${count} ${noun}` : `${count} ${noun}s`;
}

function share(used, whole) {
  return used === null || !whole ? null : used / whole;
}

function sensor(value, unit) {
  return value === null ? `? ${unit}` : `${Math.round(value)} ${unit}`;
}

function duration(seconds) {
  if (seconds < 10) return `${Number(seconds.toFixed(1))} s`;
  if (seconds < 90) return `${Math.round(seconds)} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  return `${Math.round(seconds / 3600)} h`;
}

// Returns a figure, and the faint text that follows it.
function memoryText(usedBytes, wholeBytes) {
  const inGib = (wholeBytes ?? usedBytes) >= GIB;
  const unit = inGib ? "GiB" : "MiB";

  function inUnit(bytes) {
    if (!inGib) return (bytes / MIB).toFixed(0);
    const decimals = bytes < 100 * GIB ? 1 : 0;
    return (bytes / GIB).toFixed(decimals);
  }

  let rest = "";
  if (wholeBytes !== null) {
    rest = ` of ${Number(inUnit(wholeBytes))} ${unit}`;
  } else if (usedBytes !== null) {
    rest = ` ${unit}`;
  }
  return { figure: usedBytes === null ? "?" : inUnit(usedBytes), rest };
}

function computeText(ratio, rest = "") {
  return { figure: percent(ratio), rest };
}

function loanText(slice) {
  const bytes = slice.memory_limit_bytes - (slice.memory_guaranteed_bytes ?? slice.memory_limit_bytes);
  if (!bytes) return "";
  return bytes >= GIB ? `${Number((bytes / GIB).toFixed(1))} GiB borrowed` : `${bytes / MIB} MiB borrowed`;
}

function ownerNames(slice) {
  const { owner, part, claim, containers, name: jobName } = slice;
  // The containers that share a slice have rows of their own.
  let names = [owner.pod, owner.namespace, containers.length ? `claim ${claim}` : owner.container];
  if (!owner.pod) {
    const job = `${owner.slurm ? "Slurm job" : "job"} ${owner.job_id ?? ""}`;
    names = owner.user ? [owner.user, job] : [job];
  }
  if (jobName?.trim()) names.unshift(jobName);
  const [name, ...others] = names;
  const details = [...others, part, loanText(slice)].filter(Boolean).join(" · ");
  return { name: printable(name), details: printable(details) };
}

// Charts

// The seconds that every chart spans. They fill the width from the start, and stretch as history grows.
function spanSeconds() {
  const { times, snapshot } = latest;
  return Math.max(times.at(-1) - times[0], (snapshot.interval_s * POINTS) / 4);
}

function decodeRatios(base64) {
  return Array.from(atob(base64), (character) => {
    const point = character.charCodeAt(0);
    return point === UNKNOWN ? null : point / FULL;
  });
}

// Splits the latest ratios into the stretches that are drawn as one line. Unknown figures and missed samples end one.
function stretches(ratios) {
  const times = latest.times.slice(latest.times.length - ratios.length);
  const longestStep = 2 * latest.snapshot.interval_s + 3;
  const found = [];
  ratios.forEach((ratio, index) => {
    if (ratio === null) return;
    const step = times[index] - times[index - 1];
    const continues = index > 0 && ratios[index - 1] !== null && step >= 0 && step <= longestStep;
    if (!continues) found.push([]);
    found.at(-1).push({ time: times[index], ratio });
  });
  return found;
}

function chart(base64, limit, label) {
  const ratios = decodeRatios(base64);
  const top = Math.max(limit ?? 1, ...ratios);
  const now = latest.times.at(-1);
  const seconds = spanSeconds();
  const x = (time) => (100 - (100 * (now - time)) / seconds).toFixed(1);
  const y = (ratio) => (CHART_BASELINE - (CHART_HEIGHT * ratio) / top).toFixed(1);

  let lines = "";
  let areas = "";
  for (const stretch of stretches(ratios)) {
    const points = stretch.map(({ time, ratio }) => `${x(time)},${y(ratio)}`);
    const line = `M${points.join("L")}h0`; // The step of no length makes a lone point show.
    lines += line;
    areas += `${line}V100H${x(stretch[0].time)}Z`;
  }
  return make(
    "svg",
    { class: "chart", viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
    limit && make("path", { class: "limit", d: `M0,${y(limit)}H100` }),
    make("path", { class: "area", d: areas }),
    make("path", { class: "line", d: lines }),
  );
}

function bar(filled) {
  if (filled === null) return null;
  const fill = make("rect", { width: percent(Math.min(filled, 1)), height: "100%" });
  return make("svg", { class: "bar", "aria-hidden": "true" }, fill);
}

// A device's card

function reading({ figure, rest }) {
  return make("span", {}, make("b", {}, figure), make("span", { class: "faint" }, rest));
}

function cell(kind, text, filled, history) {
  const now = make("div", {}, make("p", {}, reading(text)), bar(filled));
  return make("div", { class: `use ${kind}`, role: "cell" }, now, history);
}

function row(kind, { name, details }, ...cells) {
  const attributes = { class: "owner", role: "rowheader", title: `${name}\n${details}` };
  const header = make("div", attributes, make("b", {}, name), make("small", {}, details));
  return make("div", { class: `row ${kind}`, role: "row" }, header, ...cells);
}

function sliceRow(slice, series, device) {
  const used = slice.memory_used_bytes;
  const limit = slice.memory_limit_bytes;
  const memoryKind = share(used, limit) >= NEAR_LIMIT ? "memory near" : "memory";
  // Its history is stored as a share of its limit, so that is at 1.
  const memoryChart = chart(series.memory, limit ? 1 : null, "Memory history");
  const memory = cell(memoryKind, memoryText(used, limit), share(used, limit ?? device.memory_total_bytes), memoryChart);

  const busy = slice.compute_used_ratio;
  const cap = slice.compute_limit_ratio;
  const ofCap = cap ? ` of ${percent(cap)}` : " no cap";
  const computeChart = chart(series.compute, cap || null, "Compute history");
  const compute = cell("compute", computeText(busy, ofCap), share(busy, cap || 1), computeChart);
  return row("slice", ownerNames(slice), memory, compute);
}

function containerRow(use, slice) {
  const used = use.memory_used_bytes;
  const busy = use.compute_used_ratio;
  const memory = cell("memory", memoryText(used, null), share(used, slice.memory_limit_bytes));
  const compute = cell("compute", computeText(busy), share(busy, slice.compute_limit_ratio || 1));
  return row("sharer", { name: printable(use.container), details: "" }, memory, compute);
}

function unownedRow(device) {
  const used = device.unowned_memory_bytes;
  const busy = device.unowned_compute_ratio;
  const memory = cell("memory", memoryText(used, null), share(used, device.memory_total_bytes));
  const compute = cell("compute", computeText(busy), busy);
  return row("unowned", { name: "Other processes", details: "in no slice" }, memory, compute);
}

function slicesTable(device, rows) {
  if (!rows.length) return make("p", { class: "empty" }, "No slices.");
  const titles = ["Slice", "Memory, used of granted", "Compute, used of granted"];
  const headers = titles.map((title) => make("span", { role: "columnheader" }, title));
  const heading = make("div", { class: "row heading", role: "row" }, ...headers);
  return make("div", { role: "table", "aria-label": `Slices of ${printable(device.name)}` }, heading, ...rows);
}

function total(kind, title, text, series) {
  return make("div", { class: kind }, make("p", {}, title, reading(text)), chart(series, null, `${title} history`));
}

function totals(device, series) {
  return make(
    "div",
    { class: "totals" },
    total("memory", "Memory", memoryText(device.memory_used_bytes, device.memory_total_bytes), series.memory),
    total("compute", "Compute", computeText(device.compute_used_ratio), series.compute),
  );
}

function cardHeader(device) {
  return make(
    "header",
    {},
    make("h2", { title: printable(device.uuid) }, printable(device.name)),
    make("span", { class: "model faint" }, printable(device.model)),
    make("span", { class: "faint" }, `${sensor(device.temperature_c, "°C")} · ${sensor(device.power_w, "W")}`),
  );
}

// Returns null if neither the device nor any of its slices matches the filter.
function card(device, history, filter) {
  const matches = (...texts) => texts.join(" ").toLowerCase().includes(filter);
  const showsAll = matches(device.name, device.model, device.uuid);
  const rows = [];
  device.slices.forEach((slice, index) => {
    const { name, details } = ownerNames(slice);
    if (!showsAll && !matches(name, details, ...slice.containers.map((use) => use.container))) return;
    rows.push(sliceRow(slice, history.slices[index], device));
    rows.push(...slice.containers.map((use) => containerRow(use, slice)));
  });
  if (!showsAll && !rows.length) return null;
  if (showsAll && (device.unowned_memory_bytes || device.unowned_compute_ratio)) rows.push(unownedRow(device));
  return make(
    "section",
    { class: device.trouble ? "device troubled" : "device" },
    cardHeader(device),
    device.trouble && make("p", { class: "notice bad" }, printable(device.trouble)),
    device.mig_profiles.length && make("p", { class: "mig faint" }, printable(`MIG: ${device.mig_profiles.join(", ")}`)),
    totals(device, history.whole),
    slicesTable(device, rows),
  );
}

// The page

function summary(devices) {
  const slices = devices.flatMap((device) => device.slices);
  const troubled = devices.filter((device) => device.trouble);
  const parts = [plural(devices.length, "device"), plural(slices.length, "slice")];
  if (troubled.length) parts.push(`${troubled.length} in trouble`);
  return parts.join(" · ");
}

function notices(snapshot) {
  const found = [];
  for (const [source, problem] of Object.entries(snapshot.problems)) {
    found.push(make("p", { class: "notice" }, make("b", {}, `${printable(source)}: `), printable(problem)));
  }
  if (snapshot.profiling_paused) {
    const text = "Profiling is paused on this node, so its profiling metrics are absent.";
    found.push(make("p", { class: "notice plain" }, text));
  }
  return found;
}

function cards(devices) {
  const filter = byId("filter").value.trim().toLowerCase();
  const shown = devices.map((device, index) => card(device, latest.devices[index], filter)).filter(Boolean);
  if (shown.length) return shown;
  const why = devices.length ? "Nothing matches the filter." : "No NVIDIA GPU or Ascend chip found.";
  return [make("p", { class: "empty" }, why)];
}

function draw() {
  if (!latest) return;
  const { snapshot } = latest;
  document.title = `${printable(snapshot.hostname)} · Aliquot`;
  write("host", printable(snapshot.hostname));
  write("summary", summary(snapshot.devices));
  patch(byId("notices"), notices(snapshot));
  patch(byId("devices"), cards(snapshot.devices));
  const timing = `Charts span ${duration(spanSeconds())}, sampled every ${duration(snapshot.interval_s)}.`;
  write("legend", `${timing} A dashed line is the grant. Compute is a share of the whole device. A gap or ? is unknown.`);
}

function showStatus(status, outage) {
  write("status", status);
  const asOf = latest ? ` These figures are from ${new Date(latest.sampledAt).toLocaleString()}.` : "";
  write("outage", outage ? outage + asOf : "");
  byId("outage").hidden = !outage;
  document.body.classList.toggle("stale", Boolean(outage));
}

async function refresh() {
  const reply = await fetch(`${BASE}api/v1/history`, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (reply.status === 503 && !latest) {
    showStatus("Waiting for the first sample");
    return;
  }
  if (!reply.ok) {
    showStatus("Not answering", `The exporter is not answering (HTTP ${reply.status}).`);
    return;
  }
  const ageSeconds = Number(reply.headers.get("X-Sample-Age-Seconds"));
  const fresh = await reply.json();
  if (fresh.snapshot.time !== latest?.snapshot.time) {
    latest = { ...fresh, sampledAt: Date.now() - 1000 * ageSeconds };
    draw();
  }
  if (ageSeconds > 3 * latest.snapshot.interval_s + 10) {
    showStatus("Stalled", "The exporter answers, but has stopped sampling.");
  } else {
    showStatus("Live");
  }
}

// Asks as often as the exporter samples, but no more than once a second and no less than once in three.
async function poll() {
  if (!document.hidden || !latest) {
    await refresh().catch(() => showStatus("Not answering", "The exporter is not answering."));
  }
  const intervalSeconds = latest?.snapshot.interval_s ?? 0;
  setTimeout(poll, 1000 * Math.min(Math.max(intervalSeconds, 1), 3));
}

byId("metrics").href = `${BASE}metrics`;
byId("filter").addEventListener("input", draw);
poll();
