// The shots of one class, and the negatives, which are shots of no class.

import { classUrl, get, projectUrl, send, shotImage, shotsUrl } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { enrol } from "../lib/enrol.js";
import { receiveFiles } from "../lib/files.js";
import { count, quoted, when } from "../lib/format.js";
import { classField, destination, labelButtons } from "../lib/labels.js";
import { go, isAdmin, link } from "../lib/session.js";
import { badge, button, confirm, dialog, empty, field, heading, live, paged, thumbnail, toast } from "../lib/ui.js";
import { summary } from "./classes.js";

const PAGE = 60;

const back = () => h("a.back", { href: link("classes") }, "← All classes");
const addButton = (name) => button("Add photos", () => enrol([], name), { kind: "primary", icon: "plus" });

export async function classPage(signal, name = "") {
  const head = await live(signal, async () => describe(await get(classUrl(name))));
  return [
    back(),
    head,
    await shots(signal, name, "Photos that you add teach geoshot how this class looks in your own pictures."),
  ];
}

export async function negativesPage(signal) {
  const head = heading("Negatives", "Photos that belong to none of your classes.", addButton(null));
  return [
    back(),
    head,
    await shots(signal, null, "Add backgrounds and look-alikes that are wrongly taken for one of your classes."),
  ];
}

function describe(item) {
  if (item.kind === "base")
    return heading(item.name, "A class of the base. It cannot be renamed or deleted.", addButton(item.name));
  const changes = isAdmin() && [
    button("Rename", () => rename(item)),
    button("Merge", () => merge(item)),
    button("Delete", () => remove(item), { kind: "danger" }),
  ];
  const rivals = item.confused_with.map((name, at) => [at > 0 && ", ", h("a", { href: link("class", name) }, name)]);
  const advice = [
    rivals.length > 0 &&
      h("p", "Confused with ", rivals, ". Add photos that show the difference, or merge them if they are one thing."),
    item.suspect_shots > 0 &&
      h("p", `${count(item.suspect_shots, "shot")} looked more like another class. Check the marked ones.`),
    item.needs_shots && h("p", "More photos would help. Vary the angle, the light and the background."),
  ].filter(Boolean);
  return [heading(item.name, summary(item), changes, addButton(item.name)), advice.length > 0 && h(".notice", advice)];
}

function rename({ name }) {
  const input = h("input", { name: "name", value: name, required: true, autocomplete: "off" });
  const submit = async (body) => go(link("class", (await send("PATCH", classUrl(name), body)).name), { replace: true });
  dialog("Rename class", field("New name", input, "Predictions use it at once, with no training."), {
    action: "Rename",
    submit,
  });
  input.select();
}

function merge({ name, shots: total }) {
  const hint = `Its ${count(total, "shot")} will move there, and ${quoted(name)} will be removed.`;
  const submit = async ({ into }) => {
    const merged = await send("POST", classUrl(name, "/merge"), { into });
    go(link("class", merged.class.name), { replace: true });
  };
  dialog(`Merge ${quoted(name)}`, classField("Into class", { name: "into", hint, autofocus: true }), {
    action: "Merge",
    submit,
    danger: true,
  });
}

function remove({ name, shots: total }) {
  const consequence = `Its ${count(total, "shot")} will be removed for good. A rollback does not undo this.`;
  confirm(`Delete ${quoted(name)}?`, consequence, "Delete class", async () => {
    await send("DELETE", classUrl(name));
    toast(`Deleted ${quoted(name)}.`);
    go(link("classes"), { replace: true });
  });
}

function shots(signal, name, advice) {
  receiveFiles(signal, (found) => enrol(found, name));
  const draw = (items, total) => (total ? h(".gallery", items.map(tile)) : empty("photo", "No photos yet", advice));
  return paged(signal, shotsUrl(name), PAGE, draw);
}

function tile(shot) {
  async function change(method, body, message) {
    await send(method, projectUrl(`/shots/${shot.id}`), body);
    toast(message);
  }
  const view = () =>
    dialog(
      shot.filename,
      [h("img.large", { src: shotImage(shot.id, 1024), alt: "" }), h("small", `Added ${when(shot.created_at)}`)],
      { wide: true },
    );
  const move = () => {
    const assign = async (name) => {
      await change("PATCH", { class: name }, `Moved the shot to ${destination(name)}.`);
      asking.close();
    };
    const asking = dialog("Move this shot to", labelButtons(shot.looks_like === null ? [] : [shot.looks_like], assign));
  };
  const discard = () =>
    confirm("Delete this shot?", `${quoted(shot.filename)} will be removed for good.`, "Delete shot", () =>
      change("DELETE", undefined, "Deleted the shot."),
    );

  const mark = shot.looks_like !== null && h(".marks", badge(`Looks like ${shot.looks_like}`, "warn"));
  return h(
    ".tile",
    h("button.picture", { "aria-label": `View ${shot.filename}`, onclick: view }, thumbnail(shotImage(shot.id)), mark),
    h(
      ".caption.row",
      h("small.name", { title: shot.filename }, shot.filename),
      isAdmin() && button("", move, { kind: "quiet", icon: "move", label: `Move ${shot.filename}` }),
      isAdmin() && button("", discard, { kind: "quiet", icon: "trash", label: `Delete ${shot.filename}` }),
    ),
  );
}
