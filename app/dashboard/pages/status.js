import { get } from "../lib/api.js";
import { lineChart, tidy } from "../lib/charts.js";
import { fill, h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { ownsServer } from "../lib/session.js";
import { card, figure, heading, notice } from "../lib/ui.js";

const PAUSE_MS = 2000;
const PATIENCE_MS = 4000;
// The charts have one slot for each stretch of time, so a stretch without an answer is a gap in them.
const SLOT_MS = 4000;
const SLOTS = 45;

const currentSlot = () => Math.floor(Date.now() / SLOT_MS);
const milliseconds = (value) => (value === null ? "–" : `${Math.round(value)} ms`);

export function statusPage(visit) {
  const problem = h("p.problem", { role: "alert" });
  const body = h(".stack", h("p.loading", "Loading…"));
  const samples = new Map();
  let lastAnswered = null;

  async function update() {
    let status = null;
    try {
      status = await get("../status", {}, AbortSignal.timeout(PATIENCE_MS));
      samples.set(currentSlot(), status);
      lastAnswered = new Date();
      fill(problem);
    } catch (error) {
      const since = lastAnswered ? ` Its last good answer came at ${lastAnswered.toLocaleTimeString()}.` : "";
      fill(problem, error.message + since);
    }
    for (const slot of samples.keys()) if (slot <= currentSlot() - SLOTS) samples.delete(slot);
    fill(body, status && figures(status), charts(samples), status && h("small", `geoshot ${status.geoshot}`));
  }

  poll(visit.signal, () => PAUSE_MS, update);
  const reach = ownsServer() ? "all projects" : "this project";
  return [heading("Status", `Predictions on this server over the last minute, in ${reach}.`), problem, body];
}

function figures(status) {
  const noWorker = ["No worker is running, so jobs will wait. Start one with ", h("code", "geoshot worker"), "."];
  return [
    !status.workers.length && notice(noWorker),
    h(
      ".figures",
      figure(
        "Requests a second",
        status.requests_per_second.toFixed(1),
        `${status.images_per_second.toFixed(1)} images a second`,
      ),
      figure("Median latency", milliseconds(status.median_ms), `99th percentile: ${milliseconds(status.p99_ms)}`),
      figure("Device", status.device.toUpperCase(), `${status.precision} · ${count(status.cores, "core")}`),
      figure("Workers", status.workers.length, status.workers.join(", ")),
    ),
  ];
}

function charts(samples) {
  const firstSlot = currentSlot() - SLOTS + 1;
  const history = Array.from({ length: SLOTS }, (_, at) => samples.get(firstSlot + at));
  const chart = (title, fields, format) => {
    const line = ([key, name]) => ({ name, values: history.map((sample) => sample?.[key]) });
    const axes = { from: `${(SLOTS * SLOT_MS) / 60_000} minutes ago`, to: "Now", format, dots: true };
    return card(title, lineChart(title, Object.entries(fields).map(line), axes));
  };
  return h(
    ".columns.even",
    chart("Rate a second", { requests_per_second: "Requests", images_per_second: "Images" }),
    chart("Latency", { median_ms: "Median", p99_ms: "99th percentile" }, (value) => `${tidy(value)} ms`),
  );
}
