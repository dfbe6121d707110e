// A project's base, and replacing it.

import { stopJobs } from "../lib/activity.js";
import { get, send, upload, withQuery } from "../lib/api.js";
import { dialog } from "../lib/dialogs.js";
import { h } from "../lib/dom.js";
import { count, number, quoted } from "../lib/format.js";
import { live } from "../lib/live.js";
import { badge, button, card, facts, field, progress, select, showField, toast } from "../lib/ui.js";

export const STARTERS = [
  ["imagenet", "ImageNet: 1,000 everyday classes"],
  ["none", "None: only the classes that you add"],
];
export const BACKBONES = [
  ["siglip2-b", "SigLIP 2: the most accurate"],
  ["vit-s", "ViT-S: quicker, but mixes up lookalikes"],
];

export async function baseCard(visit) {
  const about = await live(visit, () => get(visit.url("/base")), describe);
  const replace = button("Replace base", () => chooseBase(visit));
  return card(`Base of ${visit.project}`, about, h(".actions", replace));
}

function describe(base) {
  return facts([
    ["Name", base.name],
    ["Classes", number(base.classes)],
    ["Backbone", base.backbone],
    ["Image size", `${base.image_size} px`],
    ["Retention", base.anchors ? "Measured for each version" : "Not measured: it holds no sample images"],
  ]);
}

function chooseBase(visit) {
  const bar = progress();
  const input = h("input", { type: "file", name: "file", required: true });
  const chooser = field("Base file", input, ["Made by ", h("code", "geoshot train"), "."]);
  const network = field("Network", select({ name: "backbone" }, [["", "As it is now"], ...BACKBONES]));
  showField(network, false);
  const onchange = ({ target }) => {
    showField(chooser, target.value === "");
    showField(network, target.value !== "");
  };
  const submit = async (choice) => {
    const options = { dryRun: true, signal: asking.signal, onProgress: bar.update };
    const preview = await bar.during(() => putBase(visit, choice, options));
    if (!asking.signal.aborted) confirmBase(visit, choice, preview);
  };
  const body = [
    h("p", "Your shots are enrolled again on the new base. The current version serves until then."),
    field("New base", select({ name: "starter", onchange }, [["", "A file"], ...STARTERS])),
    chooser,
    network,
    bar.element,
  ];
  const asking = dialog(visit, "Replace the base", body, { action: "Continue", submit, cancellable: true });
}

function confirmBase(visit, choice, { base, vanishing_labels: labels }) {
  const bar = progress();
  const lost = labels.length > 0 && [
    h("p", `${count(labels.length, "label")} will no longer be predicted. A rollback undoes this.`),
    h(
      ".actions.scrolls",
      { tabindex: 0 },
      labels.map((label) => badge(label)),
    ),
  ];
  // Cancel cuts only an upload that is known to be unfinished. A request that may have arrived is taken back instead.
  const cut = new AbortController();
  const onProgress = (message, share) => {
    if (asking.signal.aborted && share !== null) cut.abort();
    bar.update(message, share);
  };
  const submit = async () => {
    const { job } = await bar.during(() => putBase(visit, choice, { dryRun: false, signal: cut.signal, onProgress }));
    if (asking.signal.aborted) await callOff(visit, job);
    else toast("The base is being replaced.");
  };
  const body = [lost || h("p", "No label is lost."), bar.element];
  const options = { action: "Replace", submit, cancellable: true, danger: true };
  const asking = dialog(visit, `Change to ${quoted(base.name)}?`, body, options);
}

async function callOff(visit, { id }) {
  const job = await get(visit.url(`/jobs/${id}`));
  if (job.status === "succeeded") {
    // With no shots to enrol, the new base serves at once.
    const { active, previous } = await get(visit.url(`/versions/${job.version}`));
    if (active) await send("POST", visit.url(`/versions/${previous}/activate`));
  } else if (!(await stopJobs(visit))) {
    throw new Error("The new base could not be stopped in time. To go back, roll back on the Training page.");
  }
  toast("Cancelled. The base stays as it was.");
}

function putBase(visit, { starter, backbone, file }, { dryRun, signal, onProgress }) {
  const url = withQuery(visit.url("/base"), { dry_run: dryRun, starter, backbone });
  return starter ? send("PUT", url) : upload("PUT", url, [file], { signal, onProgress });
}
