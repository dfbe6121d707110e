// The list of projects, and the open one's settings and base.

import { get, send } from "../lib/api.js";
import { confirm, dialog } from "../lib/dialogs.js";
import { h } from "../lib/dom.js";
import { count, number, quoted } from "../lib/format.js";
import { liveForm, paged } from "../lib/live.js";
import { linkIn, ownsServer, projectUrl } from "../lib/session.js";
import { badge, button, card, checkbox, editForm, field, heading, select, showField, table, toast } from "../lib/ui.js";
import { BACKBONES, baseCard, STARTERS } from "./base.js";

const FLIPS = [
  ["null", "Automatic: not where a mirror image is another class"],
  ["true", "Always"],
  ["false", "Never"],
];
const METHODS = [
  ["calibrated", "Calibrated (recommended)"],
  ["published", "As published in the paper"],
];
const PUBLISHING = [
  ["auto", "At once, unless it is clearly worse on the test photos"],
  ["manual", "Only when an admin activates it"],
];

export async function projectsPage(visit) {
  const [list, settingsForm, base] = await Promise.all([
    paged(visit, "../projects", 20, (projects) => projectTable(visit, projects)),
    liveForm(
      visit,
      () => get(visit.url()),
      (project, onSaved) => settings(visit, project, onSaved),
    ),
    baseCard(visit),
  ]);
  const add = ownsServer() && button("New project", () => create(visit), { kind: "primary", icon: "plus" });
  return [
    heading("Projects", "Each has its own base, classes, versions and keys.", add),
    card(null, list),
    h(".columns.even", card(`Settings of ${visit.project}`, settingsForm), base),
  ];
}

function projectTable(visit, projects) {
  const row = ({ name, base, classes, shots, version }) => {
    const link = h("a", { href: linkIn(name, "projects") }, name);
    const deletion = button("Delete", () => remove(visit, name), { kind: "danger", label: `Delete ${name}` });
    return [
      h("div", link, " ", name === visit.project && badge("open", "novel")),
      base.name,
      number(classes),
      number(shots),
      `v${version}`,
      ownsServer() && name !== "default" && h(".actions", deletion),
    ];
  };
  return table("Projects", ["Name", "Base", "Classes", "Shots", "Version", ""], projects.map(row));
}

function create(visit) {
  const rule = "Lower-case letters, digits, - and _. It becomes part of the project's URLs.";
  const pattern = "[a-z0-9][a-z0-9_\\-]{0,62}";
  const submit = async ({ name, base, backbone }) => {
    await send("POST", "../projects", { name, base, backbone: backbone || null });
    visit.go(linkIn(name, "try"));
  };
  const fields = [
    field("Name", h("input", { name: "name", required: true, pattern, title: rule, autocapitalize: "off" }), rule),
    field("Base", select({ name: "base" }, STARTERS)),
    field("Network", select({ name: "backbone" }, [["", "The server's default"], ...BACKBONES])),
  ];
  dialog(visit, "New project", fields, { action: "Create", submit });
}

function remove(visit, name) {
  const consequence = async () => {
    const { classes, shots } = await get(projectUrl(name));
    return `Its ${count(classes, "class")}, ${count(shots, "shot")}, test photos, versions and keys will be removed for good.`;
  };
  return confirm(visit, `Delete ${quoted(name)}?`, consequence, "Delete project", async () => {
    await send("DELETE", projectUrl(name));
    visit.go(linkIn(name === visit.project ? "default" : visit.project, "projects"), { replace: true });
    toast(`Deleted ${quoted(name)}.`);
  });
}

function settings(visit, project, onSaved) {
  async function save(changes) {
    if ("flip" in changes) changes.flip = JSON.parse(changes.flip);
    onSaved(await send("PATCH", visit.url(), changes));
    toast("Saved the settings.");
  }

  const share = (name, min, max) =>
    h("input", { name, type: "number", min, max, step: "any", placeholder: "Automatic", value: project[name] });
  const prior = field(
    "Novel prior",
    share("novel_prior", 0.001, 0.999),
    "The share of photos that you expect to show one of your own classes.",
  );
  showField(prior, project.method === "published");
  const onchange = ({ target }) => showField(prior, target.value === "published");
  const automatic = project.threshold === null ? ` Automatic is now ${project.threshold_in_use.toFixed(2)}.` : "";
  const fields = [
    field(
      "Threshold",
      share("threshold", 0, 1),
      `A photo that scores lower is unknown; 0 always gives a label.${automatic}`,
    ),
    field("A new version serves", select({ name: "publish" }, PUBLISHING, project.publish)),
    field("Method", select({ name: "method", onchange }, METHODS, project.method), "Changing it starts a job."),
    prior,
    field("Train on mirror images", select({ name: "flip" }, FLIPS, String(project.flip))),
    checkbox("Keep photos for review", { name: "review", checked: project.review }),
  ];
  return editForm(save, fields, "Save settings");
}
