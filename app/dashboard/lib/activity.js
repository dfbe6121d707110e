// Follows the open project's jobs: the one source of progress, and of news that pages are stale.

import { get, isWriting, projectUrl } from "./api.js";
import { fill, h } from "./dom.js";
import { percent } from "./format.js";
import { emit, link, on } from "./session.js";
import { poll, toast } from "./ui.js";

export const isPending = (job) => job.status === "queued" || job.status === "running";
export const phaseOf = (job) => (job.status === "queued" ? "Waiting for a worker" : (job.phase ?? "Starting"));

/** A running job and one queued behind it are the most that can be pending. The running one matters more. */
export async function currentJob() {
  const { items } = await get(projectUrl("/jobs"), { limit: 2 });
  return items.findLast(isPending) ?? items[0];
}

/** Gives the indicator that every page shows. */
export function watchJobs(signal) {
  const [text, meter] = [h("span"), h("progress", { hidden: true, "aria-label": "Training progress" })];
  const element = h("a.activity", { href: link("training") }, text, meter);
  let job;
  let seen;
  let written = false;

  function show(state, message) {
    element.dataset.state = state;
    fill(text, message);
    meter.hidden = state !== "busy";
  }

  // It holds off during a write, which may be deleting or renaming the very thing that would be asked for.
  async function check() {
    if (isWriting()) return;
    try {
      job = await currentJob();
    } catch {
      return show("bad", "No connection");
    }
    if (signal.aborted || isWriting()) return;
    if (job && isPending(job)) show("busy", job.status === "queued" ? "Queued" : `Training ${percent(job.progress)}`);
    else if (job?.status === "failed") show("bad", "Training failed");
    else show("idle", job?.status === "cancelled" ? "Cancelled" : "Ready");
    meter.value = job?.progress ?? 0;
    emit("job", job);

    const state = job ? `${job.id} ${isPending(job)}` : "";
    const moved = seen !== undefined && state !== seen;
    if (moved || written) emit("change");
    if (moved && job?.status === "failed") toast(`Training failed: ${job.error}`, { error: true });
    written = false;
    seen = state;
  }

  const checkNow = poll(signal, () => (job && isPending(job) ? 600 : 4000), check);
  const afterWrite = () => {
    written = true;
    setTimeout(checkNow); // After the writer has had its turn, in which it may leave a project that it deleted.
  };
  on("write", afterWrite, signal);
  return element;
}
