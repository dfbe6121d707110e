// Follows the open project's jobs: the one source of progress, and of news that pages are stale.

import { get, projectUrl } from "./api.js";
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

  function show(state, message) {
    element.dataset.state = state;
    fill(text, message);
    meter.hidden = state !== "busy";
  }

  async function check() {
    try {
      job = await currentJob();
    } catch {
      return show("bad", "No connection");
    }
    if (signal.aborted) return;
    if (job && isPending(job)) show("busy", job.status === "queued" ? "Queued" : `Training ${percent(job.progress)}`);
    else if (job?.status === "failed") show("bad", "Training failed");
    else show("idle", job?.status === "cancelled" ? "Training cancelled" : "Up to date");
    meter.value = job?.progress ?? 0;
    emit("job", job);

    const state = job ? `${job.id} ${isPending(job)}` : "";
    if (seen !== undefined && state !== seen) {
      emit("change");
      if (job.status === "failed") toast(`Training failed: ${job.error}`, { error: true });
    }
    seen = state;
  }

  const checkNow = poll(signal, () => (job && isPending(job) ? 600 : 4000), check);
  let timer;
  const afterWrite = () => {
    clearTimeout(timer); // A burst of writes redraws once.
    timer = setTimeout(() => {
      emit("change");
      checkNow();
    }, 100);
  };
  on("write", afterWrite, signal);
  return element;
}
