// Jobs and versions.

import { isPending, jobToShow, latestJobs, stopJobs } from "../lib/activity.js";
import { download, get, send } from "../lib/api.js";
import { lineChart } from "../lib/charts.js";
import { confirm, dialog } from "../lib/dialogs.js";
import { h } from "../lib/dom.js";
import { count, joined, percent, some, when } from "../lib/format.js";
import { live, paged, refill } from "../lib/live.js";
import { isAdmin, on } from "../lib/session.js";
import { badge, button, card, heading, table, toast } from "../lib/ui.js";
import { damagedNotice } from "./classes/damaged.js";
import { heldNotice } from "./classes/held.js";

const TONES = { succeeded: "good", failed: "bad", running: "novel", queued: "novel" };
const LOSSES = { cross_entropy: "Cross-entropy", wcfc: "Clustering (WCFC)", aws: "Separation (AWS)", anchor: "Anchor" };
const CHARTED_VERSIONS = 30;
const COMPARED_VERSIONS = 5;
const COMPARED_CLASSES = 12;

const retention = (version) => (version.anchors_changed === null ? null : 1 - version.anchors_changed);
const statusBadge = (job) => badge(job.status, TONES[job.status]);

function duration({ started_at: started, finished_at: finished }) {
  return started && finished ? `${((new Date(finished) - new Date(started)) / 1000).toFixed(1)} s` : "–";
}

export async function trainingPage(visit) {
  const [held, damaged, job, trend, recall, versions, jobs] = await Promise.all([
    heldNotice(visit),
    damagedNotice(visit),
    latestJob(visit),
    live(visit, () => trainedVersions(visit, CHARTED_VERSIONS), recallChart),
    live(
      visit,
      () => latestInDetail(visit),
      (details) => recallTable(visit, details),
    ),
    paged(visit, visit.url("/versions"), 10, (items) => versionTable(visit, items)),
    paged(visit, visit.url("/jobs"), 5, (items) => jobTable(visit, items)),
  ]);
  const train = button("Train now", () => trainNow(visit));
  return [
    heading("Training", "Each change to your shots starts a job, and each job makes a version.", train),
    held,
    damaged,
    h(".columns.even", job, card("Recall by version", trend)),
    card("Versions", versions),
    recall,
    card("Jobs", jobs),
  ];
}

/** An admin's job also releases held shots, which must not happen unasked. */
async function trainNow(visit) {
  const start = () => send("POST", visit.url("/jobs"));
  const { held_shots: held } = await get(visit.url());
  if (!held || !isAdmin()) return start();
  const consequence = `Training now also releases ${count(held, "held shot")}, and learns from them.`;
  return confirm(visit, "Train on held shots?", consequence, "Release and train", start);
}

async function latestJob(visit) {
  const state = h(".actions");
  const details = h(".stack");
  const cancel = button("Cancel job", () => askToStop(visit));
  const show = (job) => {
    cancel.hidden = !(isPending(job) && isAdmin());
    refill(state, h("h2", "Latest job"), job && statusBadge(job));
    refill(details, job ? jobDetails(job) : h("p.muted", "None yet. Add a class, and its job appears here."));
  };
  show(jobToShow(await latestJobs(visit)));
  on("job", show, visit.signal);
  return h("section.card.stack", { "aria-label": "Latest job" }, h(".actions.spread", state, cancel), details);
}

function askToStop(visit) {
  const consequence =
    "No new version is made. The shots stay, and new classes are still predicted, though less well than after training.";
  const stop = async () => {
    const hasStopped = await stopJobs(visit);
    if (!hasStopped) throw new Error("It is too late: the job has ended. To undo it, roll back its version.");
    toast("Training has stopped.");
  };
  return confirm(visit, "Stop training?", consequence, "Stop training", stop, { leave: "Keep training" });
}

function jobDetails(job) {
  // Each term has its own axis, as one can be a hundred times another.
  const curve = (term) => {
    const title = LOSSES[term] ?? term;
    const values = job.losses.map((step) => step[term]);
    return h("div", h("small", title), lineChart(`${title} loss`, [{ values }], { from: "Step 1", to: values.length }));
  };
  const phase = job.status === "queued" ? "Waiting for a worker" : (job.phase ?? "Starting");
  const meter = h("progress", { value: job.progress, "aria-label": "Job progress" });
  const facts = [
    job.version !== null && `Version ${job.version}`,
    job.started_at && `${duration(job)} on ${job.device}`,
    when(job.created_at),
  ];
  return [
    isPending(job)
      ? h(".field", meter, h("small", `${phase} · ${percent(job.progress)}`))
      : h("small", joined(facts, " · ")),
    job.error && h("p.problem", job.error),
    job.note && h("p", job.note),
    job.losses.length > 1 && h(".losses", Object.keys(job.losses[0]).map(curve)),
  ];
}

/** Oldest first. */
async function trainedVersions(visit, limit) {
  const { items } = await get(visit.url("/versions"), { limit });
  return items.filter((version) => version.number > 0).reverse();
}

async function latestInDetail(visit) {
  const stored = (await trainedVersions(visit, COMPARED_VERSIONS)).filter((version) => !version.pruned);
  return Promise.all(stored.map(({ number }) => get(visit.url(`/versions/${number}`))));
}

function recallChart(versions) {
  const series = [
    { name: "Recall of your classes", values: versions.map((version) => version.mean_recall) },
    { name: "Base retention", values: versions.map(retention) },
  ].filter(({ values }) => values.some((value) => value !== null));
  if (!series.length) return h("p.muted", "It is measured once a class has two shots or more.");
  const lowest = Math.min(...series.flatMap(({ values }) => values.filter((value) => value !== null)));
  const axes = {
    from: `Version ${versions[0].number}`,
    to: versions.length > 1 && `Version ${versions.at(-1).number}`,
    low: Math.min(0.8, Math.floor(5 * lowest) / 5),
    high: 1,
    format: percent,
    dots: true,
  };
  const meaning =
    "Recall is the share of shots that are recognised when left out. It flatters: see Quality for accuracy.";
  return [h("small", meaning), lineChart("Recall by version", series, axes)];
}

function recallBadge(recall) {
  if (recall == null) return "–";
  if (recall >= 0.9) return badge(percent(recall), "good");
  return badge(percent(recall), recall >= 0.7 ? "warn" : "bad");
}

function recallTable(visit, versions) {
  const recalls = versions.map((version) => new Map(Object.entries(version.recall)));
  const newest = (name) => recalls.at(-1).get(name) ?? 1;
  const names = [...new Set(recalls.flatMap((recall) => [...recall.keys()]))].sort((a, b) => newest(a) - newest(b));
  if (!names.length) return null;
  const columns = ["Class", ...versions.map(({ number }) => `v${number}`)];
  const row = (name) => [
    h("a", { href: visit.classLink(name) }, name),
    ...recalls.map((recall) => recallBadge(recall.get(name))),
  ];
  const draw = (shown) => h(".matrix", table("Recall by class", columns, shown.map(row)));
  const showAll = () => dialog(visit, "Recall by class", draw(names), { wide: true });
  return card(
    "Recall by class, weakest first",
    draw(names.slice(0, COMPARED_CLASSES)),
    names.length > COMPARED_CLASSES && h(".actions", button(`Show all ${count(names.length, "class")}`, showAll)),
  );
}

function changes(version) {
  if (version.number === 0) return "The base alone, before any training";
  if (version.rebuilt) return "Built again in place of a damaged version";
  const signed = (sign, amount, noun) => amount > 0 && sign + count(amount, noun);
  const since = version.previous !== null && version.previous !== version.number - 1 && ` since v${version.previous}`;
  const parts = [
    version.base_replaced && "New base",
    signed("+", version.classes_added, "class"),
    signed("−", version.classes_removed, "class"),
    signed("+", version.shots_added, "shot"),
    signed("−", version.shots_removed, "shot"),
    !version.fine_tuned && "not fine-tuned",
  ];
  return h(
    "div",
    h("div", joined(parts, ", ") || "Trained again", since),
    h("small", some(version.changed_classes, 4)),
    !version.active && version.not_activated && h("p.problem", `Not activated. ${version.not_activated}`),
  );
}

function versionTable(visit, versions) {
  const row = (version) => [
    h(".actions", h("strong", `v${version.number}`), versionBadge(version)),
    changes(version),
    percent(version.mean_recall),
    percent(retention(version), 1),
    when(version.created_at),
    version.pruned ? h("small", "No longer stored") : isAdmin() && versionActions(visit, version),
  ];
  return table("Versions", ["Version", "What changed", "Recall", "Base retention", "Made", ""], versions.map(row));
}

export function versionBadge(version) {
  if (version.damaged) return badge("damaged", "bad");
  if (version.active) return badge("serving", "good");
  return version.not_activated && badge("held", "warn");
}

function versionActions(visit, version) {
  const save = () =>
    download(visit.url(`/versions/${version.number}/model.onnx`), `${visit.project}-${version.number}.onnx`);
  const label = `Download version ${version.number} as ONNX`;
  return (
    !version.damaged && h(".actions", activateButton(visit, version), button("ONNX", save, { icon: "download", label }))
  );
}

export function activateButton(visit, { number, active, not_activated: isHeld }) {
  if (active) return null;
  const title = isHeld ? `Activate version ${number}` : `Roll back to version ${number}`;
  const action = isHeld ? "Activate" : "Roll back";
  const consequence = async () => {
    const { version: serving } = await get(visit.url());
    return `It serves at once in place of version ${serving}, with the base it had, and pending jobs are cancelled. Shots that it was not trained on are held: kept, but not used until you release them.`;
  };
  const activate = async () => {
    await send("POST", visit.url(`/versions/${number}/activate`));
    toast(`Version ${number} is serving.`);
  };
  return button(action, () => confirm(visit, `${title}?`, consequence, action, activate), { label: title });
}

function jobTable(visit, jobs) {
  if (!jobs.length) return h("p.muted", "None yet.");
  const row = (job) => {
    const outcome = joined([job.version !== null && `Made version ${job.version}.`, job.error, job.note]);
    const details = button("Details", () => dialog(visit, "Job", jobDetails(job), { wide: true }));
    return [
      statusBadge(job),
      outcome || "–",
      duration(job),
      when(job.created_at),
      h(".actions", { "data-key": job.id }, details),
    ];
  };
  return table("Jobs", ["Status", "Outcome", "Took", "Requested", ""], jobs.map(row));
}
