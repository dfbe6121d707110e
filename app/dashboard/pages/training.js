// Jobs and versions.

import { currentJob, isPending, phaseOf } from "../lib/activity.js";
import { download, get, projectUrl, send } from "../lib/api.js";
import { lineChart } from "../lib/charts.js";
import { h, refill } from "../lib/dom.js";
import { count, percent, some, when } from "../lib/format.js";
import { isAdmin, link, on, session } from "../lib/session.js";
import { badge, button, card, confirm, dialog, heading, live, paged, table, toast } from "../lib/ui.js";

const TONES = { succeeded: "good", failed: "bad", running: "novel", queued: "novel" };
const LOSSES = { cross_entropy: "Cross-entropy", wcfc: "Clustering (WCFC)", aws: "Separation (AWS)", anchor: "Anchor" };
const [COMPARED_VERSIONS, COMPARED_CLASSES] = [5, 12];

const retention = (version) => (version.anchors_changed === null ? null : 1 - version.anchors_changed);
const statusBadge = (job) => badge(job.status, TONES[job.status]);
const duration = (job) =>
  job.started_at && job.finished_at
    ? `${((new Date(job.finished_at) - new Date(job.started_at)) / 1000).toFixed(1)} s`
    : "–";

export async function trainingPage(signal) {
  const [job, trend, recall, versions, jobs] = await Promise.all([
    latestJob(signal),
    live(signal, qualityChart),
    live(signal, recallTable),
    paged(signal, projectUrl("/versions"), 10, versionTable),
    paged(signal, projectUrl("/jobs"), 5, jobTable),
  ]);
  const train = button("Train now", () => send("POST", projectUrl("/jobs")));
  return [
    heading("Training", "Each change to your shots starts a job, and each job publishes a version.", train),
    h(".columns.even", job, card("Quality by version", trend)),
    card("Versions", versions),
    recall,
    card("Jobs", jobs),
  ];
}

async function latestJob(signal) {
  const [state, details] = [h(".actions"), h(".stack")];
  let job;
  // Made once, so that a redraw never takes it from under a click.
  const cancel = button("Cancel job", () => {
    const url = projectUrl(`/jobs/${job.id}/cancel`);
    confirm(
      "Cancel this job?",
      "The shots stay, and new classes go on being served without fine-tuning.",
      "Stop training",
      () => send("POST", url),
    );
  });
  const show = (latest) => {
    job = latest;
    cancel.hidden = !(job && isPending(job) && isAdmin());
    refill(state, h("h2", "Latest job"), job && statusBadge(job));
    refill(details, job ? jobDetails(job) : h("p.muted", "None yet. Add a class, and its job appears here."));
  };
  show(await currentJob());
  on("job", show, signal);
  return h("section.card.stack", { "aria-label": "Latest job" }, h(".actions.spread", state, cancel), details);
}

function jobDetails(job) {
  // Each term has its own axis, as one can be a hundred times another.
  const curve = (term) => {
    const [title, values] = [LOSSES[term] ?? term, job.losses.map((step) => step[term])];
    return h("div", h("small", title), lineChart(`${title} loss`, [{ values }], { from: "Step 1", to: values.length }));
  };
  const facts = [
    job.version !== null && `Version ${job.version}`,
    job.started_at && `${duration(job)} on ${job.device}`,
    when(job.created_at),
  ];
  return [
    isPending(job)
      ? h(
          ".field",
          h("progress", { value: job.progress, "aria-label": "Job progress" }),
          h("small", `${phaseOf(job)} · ${percent(job.progress)}`),
        )
      : h("small", facts.filter(Boolean).join(" · ")),
    job.error && h("p.problem", job.error),
    job.note && h("p", job.note),
    job.losses.length > 1 && h(".losses", Object.keys(job.losses[0]).map(curve)),
  ];
}

async function trainedVersions(limit) {
  return (await get(projectUrl("/versions"), { limit })).items.filter((version) => version.number > 0).reverse();
}

async function qualityChart() {
  const versions = await trainedVersions(30);
  const series = [
    { name: "Recall of your classes", values: versions.map((version) => version.mean_recall) },
    { name: "Base retention", values: versions.map(retention) },
  ].filter(({ values }) => values.some((value) => value !== null));
  if (!series.length) return h("p.muted", "It is measured once a class has two shots or more.");
  const lowest = Math.min(...series.flatMap(({ values }) => values.filter((value) => value !== null)));
  const axes = {
    from: `Version ${versions[0].number}`,
    to: versions.length > 1 && `Version ${versions.at(-1).number}`,
  };
  return [
    h("small", "Recall: shots recognised when left out. Retention: base images that no class of yours took."),
    lineChart("Quality by version", series, {
      ...axes,
      low: Math.min(0.8, Math.floor(5 * lowest) / 5),
      high: 1,
      format: percent,
      dots: true,
    }),
  ];
}

async function recallTable() {
  const kept = (await trainedVersions(COMPARED_VERSIONS)).filter((version) => !version.pruned);
  const versions = await Promise.all(kept.map(({ number }) => get(projectUrl(`/versions/${number}`))));
  const recalls = versions.map((version) => new Map(Object.entries(version.recall)));
  const newest = (name) => recalls.at(-1).get(name) ?? 1;
  const names = [...new Set(recalls.flatMap((recall) => [...recall.keys()]))].sort((a, b) => newest(a) - newest(b));
  if (!names.length) return null;
  const cell = (value) =>
    value == null ? "–" : badge(percent(value), value >= 0.9 ? "good" : value >= 0.7 ? "warn" : "bad");
  const row = (name) => [
    h("a", { href: link("class", name) }, name),
    ...recalls.map((recall) => cell(recall.get(name))),
  ];
  const draw = (shown) =>
    h(".matrix", table("Recall by class", ["Class", ...versions.map(({ number }) => `v${number}`)], shown.map(row)));
  const all = button(`Show all ${count(names.length, "class")}`, () =>
    dialog("Recall by class", draw(names), { wide: true }),
  );
  return card(
    "Recall by class, weakest first",
    draw(names.slice(0, COMPARED_CLASSES)),
    names.length > COMPARED_CLASSES && h(".actions", all),
  );
}

function changes(version) {
  if (version.number === 0) return "The base alone, before any training";
  const signed = (sign, number, noun) => number > 0 && sign + count(number, noun);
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
    h("div", parts.filter(Boolean).join(", ") || "Trained again"),
    h("small", some(version.changed_classes, 4)),
  );
}

async function versionTable(versions) {
  const serving = (await get(projectUrl())).version;
  const row = (version) => [
    h(".actions", h("strong", `v${version.number}`), version.active && badge("serving", "good")),
    changes(version),
    percent(version.mean_recall),
    percent(retention(version), 1),
    when(version.created_at),
    version.pruned ? h("small", "No longer stored") : isAdmin() && versionActions(version, serving),
  ];
  return table("Versions", ["Version", "What changed", "Recall", "Base retention", "Published", ""], versions.map(row));
}

function versionActions({ number, active }, serving) {
  const verb = number < serving ? "Roll back" : "Roll forward";
  const consequence = "It serves at once, with the base it had, and pending jobs are cancelled. No shot is lost.";
  const activate = () =>
    confirm(`${verb} to version ${number}?`, consequence, verb, async () => {
      await send("POST", projectUrl(`/versions/${number}/activate`));
      toast(`Version ${number} is serving.`);
    });
  const save = () => download(projectUrl(`/versions/${number}/model.onnx`), `${session.project}-${number}.onnx`);
  return h(
    ".actions",
    !active && button(verb, activate, { label: `${verb} to version ${number}` }),
    button("ONNX", save, { icon: "download", label: `Download version ${number} as ONNX` }),
  );
}

function jobTable(jobs) {
  const row = (job) => [
    statusBadge(job),
    job.error ?? job.note ?? (job.version === null ? "–" : `Published version ${job.version}`),
    duration(job),
    when(job.created_at),
    job.losses.length > 1 &&
      h(
        ".actions",
        button("Loss curves", () => dialog("Loss curves", jobDetails(job), { wide: true })),
      ),
  ];
  return jobs.length
    ? table("Jobs", ["Status", "Outcome", "Took", "Requested", ""], jobs.map(row))
    : h("p.muted", "None yet.");
}
