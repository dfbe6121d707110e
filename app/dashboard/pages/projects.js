import { get, projectUrl, send, upload } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, quoted } from "../lib/format.js";
import { emit, go, linkIn, ownsServer, session } from "../lib/session.js";
import {
  badge,
  button,
  card,
  checkbox,
  confirm,
  dialog,
  field,
  form,
  heading,
  live,
  paged,
  progress,
  select,
  submitButton,
  table,
  toast,
} from "../lib/ui.js";

const STARTERS = [
  ["imagenet", "ImageNet: 1,000 everyday classes"],
  ["none", "None: only the classes that you add"],
];
const BACKBONES = [
  ["siglip2-b", "SigLIP 2: the most accurate"],
  ["vit-s", "ViT-S: quicker, but mixes up lookalikes"],
];
const FLIPS = [
  ["null", "Automatic: not where a mirror image is another class"],
  ["true", "Always"],
  ["false", "Never"],
];
const METHODS = [
  ["calibrated", "Calibrated (recommended)"],
  ["published", "As published in the paper"],
];

export async function projectsPage(signal) {
  const [list, project, base] = await Promise.all([
    paged(signal, "../projects", 20, projectTable),
    get(projectUrl()),
    live(signal, async () => describeBase(await get(projectUrl("/base")))),
  ]);
  const add = ownsServer() && button("New project", create, { kind: "primary", icon: "plus" });
  return [
    heading("Projects", "Each has its own base, classes, versions and keys.", add),
    card(null, list),
    h(".columns.even", card(`Settings of ${project.name}`, settings(project)), card(`Base of ${project.name}`, base)),
  ];
}

function projectTable(projects) {
  const row = ({ name, base, classes, shots, version }) => [
    h(".actions", h("a", { href: linkIn(name, "projects") }, name), name === session.project && badge("open", "novel")),
    base.name,
    classes,
    shots,
    `v${version}`,
    ownsServer() &&
      name !== "default" &&
      h(
        ".actions",
        button("Delete", () => remove(name, shots), { kind: "danger", label: `Delete ${name}` }),
      ),
  ];
  return table("Projects", ["Name", "Base", "Classes", "Shots", "Version", ""], projects.map(row));
}

function create() {
  const rule = "Lower-case letters, digits, - and _. It becomes part of the project's URLs.";
  const input = h("input", {
    name: "name",
    required: true,
    pattern: "[a-z0-9][a-z0-9_\\-]{0,62}",
    title: rule,
    autocapitalize: "off",
  });
  const submit = async ({ name, base, backbone }) => {
    await send("POST", "../projects", { name, base, backbone: backbone || null });
    go(linkIn(name, "try"));
  };
  const fields = [
    field("Name", input, rule),
    field("Base", select({ name: "base" }, STARTERS)),
    field("Network", select({ name: "backbone" }, [["", "The server's default"], ...BACKBONES])),
  ];
  dialog("New project", fields, { action: "Create", submit });
}

function remove(name, shots) {
  const consequence = `Its ${count(shots, "shot")}, its versions and its keys will be removed for good.`;
  confirm(`Delete ${quoted(name)}?`, consequence, "Delete project", async () => {
    await send("DELETE", projectUrl("", name));
    toast(`Deleted ${quoted(name)}.`);
    emit("projects");
  });
}

function settings(project) {
  const share = (name) =>
    h("input", { name, type: "number", min: 0, max: 1, step: "any", placeholder: "Automatic", value: project[name] });
  const number = (text) => (text === "" ? null : Number(text));
  const save = async ({ method, threshold, novel_prior, flip, review }) => {
    const body = {
      method,
      threshold: number(threshold),
      novel_prior: number(novel_prior),
      flip: JSON.parse(flip),
      review: Boolean(review),
    };
    await send("PATCH", projectUrl(), body);
    toast("Saved the settings.");
  };
  const prior = field(
    "Novel prior",
    share("novel_prior"),
    "The share of photos that you expect to show one of your own classes.",
  );
  const onchange = ({ target }) => (prior.hidden = target.value !== "published");
  prior.hidden = project.method !== "published";
  const automatic = project.threshold === null ? ` Automatic is now ${project.threshold_in_use.toFixed(2)}.` : "";
  const fields = [
    field("Threshold", share("threshold"), `A photo that scores lower is unknown; 0 always gives a label.${automatic}`),
    field("Method", select({ name: "method", onchange }, METHODS, project.method), "Changing it starts a job."),
    prior,
    field("Train on mirror images", select({ name: "flip" }, FLIPS, String(project.flip))),
    checkbox("Keep uncertain photos for review", { name: "review", checked: project.review }),
  ];
  return form(save, fields, submitButton("Save settings"));
}

function describeBase(base) {
  const facts = {
    Name: base.name,
    Classes: base.classes.toLocaleString("en"),
    Backbone: base.backbone,
    "Image size": `${base.image_size} px`,
    Retention: base.anchors ? "Measured for each version" : "Not measured: it holds no sample images",
  };
  return [
    h(
      "dl",
      Object.entries(facts).map(([term, value]) => [h("dt", term), h("dd", value)]),
    ),
    h(".actions", button("Replace base", replaceBase)),
  ];
}

function replaceBase() {
  const [input, bar] = [h("input", { type: "file", name: "file", required: true }), progress()];
  const chooser = field("Base file", input, ["Made by ", h("code", "geoshot train"), "."]);
  const network = field("Network", select({ name: "backbone" }, [["", "As it is now"], ...BACKBONES]));
  network.hidden = true;
  const onchange = ({ target }) => {
    chooser.hidden = input.disabled = target.value !== "";
    network.hidden = !chooser.hidden;
  };
  const submit = async (choice) => confirmBase(choice, await putBase(choice, bar, true));
  const body = [
    h("p", "Your shots are enrolled again on the new base. The current version serves until then."),
    field("New base", select({ name: "starter", onchange }, [["", "A file"], ...STARTERS])),
    chooser,
    network,
    bar.element,
  ];
  dialog("Replace the base", body, { action: "Continue", submit });
}

function confirmBase(choice, { base, vanishing_labels: labels }) {
  const bar = progress();
  const lost = labels.length
    ? [
        h("p", `${count(labels.length, "label")} will no longer be predicted. A rollback undoes this.`),
        h(
          ".labels",
          { tabindex: 0 },
          labels.map((label) => badge(label)),
        ),
      ]
    : h("p", "No label is lost.");
  const submit = async () => {
    await putBase(choice, bar, false);
    toast("The base is being replaced.");
  };
  dialog(`Change to ${quoted(base.name)}?`, [lost, bar.element], { action: "Replace", submit, danger: true });
}

function putBase({ starter, backbone, file }, bar, dryRun) {
  const url = projectUrl(`/base?dry_run=${dryRun}`);
  if (starter) return send("PUT", `${url}&starter=${starter}${backbone && `&backbone=${backbone}`}`);
  return upload("PUT", url, file, bar.update).finally(() => (bar.element.hidden = true));
}
