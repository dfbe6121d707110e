// Follows the open project's jobs: the one source of progress, and of news that pages are stale.

import { get, isWriting, send } from "./api.js";
import { fill, h } from "./dom.js";
import { percent } from "./format.js";
import { poll } from "./live.js";
import { emit, on } from "./session.js";
import { toast } from "./ui.js";

const BUSY_PAUSE_MS = 600;
const IDLE_PAUSE_MS = 4000;
const PATIENCE_MS = 8000;

export const isPending = (job) => job?.status === "queued" || job?.status === "running";

/** Newest first. A running job and one queued behind it are the most that can be pending. */
export async function latestJobs(visit, signal) {
  const { items } = await get(visit.url("/jobs"), { limit: 2 }, signal);
  return items;
}

/** Cancels all pending jobs. Gives false if one had ended by then, or if there was none. */
export async function stopJobs(visit) {
  const pending = (await latestJobs(visit)).filter(isPending);
  try {
    // The queued job goes first. It would train on the same shots as soon as the running one had stopped.
    for (const job of pending) await send("POST", visit.url(`/jobs/${job.id}/cancel`));
  } catch (error) {
    if (error.status === 409) return false;
    throw error;
  }
  return pending.length > 0;
}

/** Of the latest jobs, the one that the user is waiting for. */
export const jobToShow = (jobs) => jobs.findLast(isPending) ?? jobs[0];

function stateOf(job) {
  if (job?.status === "queued") return ["busy", "Queued"];
  if (job?.status === "running") return ["busy", `Training ${percent(job.progress)}`];
  if (job?.status === "failed") return ["bad", "Training failed"];
  return ["idle", job?.status === "cancelled" ? "Cancelled" : "Ready"];
}

/** Gives the indicator that every page shows. `visit` lasts for as long as the project is open. */
export function watchJobs(visit) {
  const text = h("span", "Connecting");
  const meter = h("progress", { hidden: true, "aria-label": "Training progress" });
  const element = h("a.activity", { href: visit.link("training"), "data-state": "busy" }, text, meter);
  let job;
  let lastSeen;
  let mayBeStale = false;

  function show(state, message) {
    element.dataset.state = state;
    fill(text, message);
    meter.hidden = state !== "busy";
    meter.value = job?.progress ?? 0;
  }

  // It holds off during a write, which may be deleting or renaming the very thing that a page would ask for.
  async function check() {
    if (isWriting()) return;
    try {
      job = jobToShow(await latestJobs(visit, AbortSignal.timeout(PATIENCE_MS)));
    } catch (error) {
      mayBeStale = true;
      if (error.status === 404 && !visit.signal.aborted) emit("navigate"); // The project has been deleted.
      return show("bad", "No connection");
    }
    if (visit.signal.aborted || isWriting()) return;
    show(...stateOf(job));
    emit("job", job);

    const seen = `${job?.id} ${isPending(job)}`;
    const hasMoved = lastSeen !== undefined && seen !== lastSeen;
    if (hasMoved || mayBeStale) emit("change");
    if (hasMoved && job?.status === "failed") toast(`Training failed: ${job.error}`, { error: true });
    mayBeStale = false;
    lastSeen = seen;
  }

  const checkNow = poll(visit.signal, () => (isPending(job) ? BUSY_PAUSE_MS : IDLE_PAUSE_MS), check);
  const refresh = () => {
    mayBeStale = true;
    setTimeout(checkNow); // After the writer has had its turn, in which it may leave a project that it deleted.
  };
  on("write", refresh, visit.signal);
  addEventListener("focus", refresh, { signal: visit.signal }); // Another tab may have changed something.
  return element;
}
