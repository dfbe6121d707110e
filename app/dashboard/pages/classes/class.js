// One class with its metadata and shots, and the negatives, which are shots of no class.

import { get, parseJson, send } from "../../lib/api.js";
import { confirm, dialog } from "../../lib/dialogs.js";
import { h } from "../../lib/dom.js";
import { addPhotos } from "../../lib/enrol.js";
import { receiveFiles } from "../../lib/files.js";
import { count, quoted } from "../../lib/format.js";
import { classField, offerUndo } from "../../lib/labels.js";
import { live, paged } from "../../lib/live.js";
import { isAdmin } from "../../lib/session.js";
import { button, card, empty, facts, field, heading, iconButton, notice, toast } from "../../lib/ui.js";
import { summary } from "./classes.js";
import { shotTile } from "./shots.js";

const PAGE = 60;

const back = (visit) => h("a.back", { href: visit.link("classes") }, "← All classes");
const addButton = (visit, name) =>
  button("Add photos", () => addPhotos(visit, [], name), { kind: "primary", icon: "plus" });

export async function classPage(visit, name = "") {
  const load = () => get(visit.classUrl(name));
  const head = await live(visit, load, (item) => describe(visit, item));
  const advice = "Photos that you add teach geoshot how this class looks in your own pictures.";
  return [back(visit), head, await shots(visit, name, advice)];
}

export async function negativesPage(visit) {
  const head = heading("Negatives", "Photos that belong to none of your classes.", addButton(visit, null));
  const advice = "Add backgrounds and look-alikes that are wrongly taken for one of your classes.";
  return [back(visit), head, await shots(visit, null, advice)];
}

function shots(visit, name, advice) {
  receiveFiles(visit.signal, (found) => addPhotos(visit, found, name));
  const tile = (shot) => shotTile(visit, shot);
  const draw = (items, total) => (total ? h(".gallery", items.map(tile)) : empty("photo", "No photos yet", advice));
  return paged(visit, visit.shotsUrl(name), PAGE, draw);
}

function describe(visit, item) {
  const add = addButton(visit, item.name);
  if (item.kind === "base") return heading(item.name, "A class of the base. It cannot be renamed or deleted.", add);
  const changes = isAdmin() && [
    button("Rename", () => rename(visit, item)),
    button("Metadata", () => editMetadata(visit, item), { label: "Edit metadata" }),
    button("Merge", () => merge(visit, item)),
    button("Delete", () => remove(visit, item), { kind: "danger" }),
  ];
  const metadata = Object.entries(item.metadata ?? {}).map(([key, value]) => [key, asText(value)]);
  return [
    heading(item.name, summary(item), changes, add),
    warnings(visit, item),
    metadata.length > 0 && card("Metadata", facts(metadata)),
  ];
}

function warnings(visit, item) {
  const rivals = item.confused_with.map((name, at) => [at > 0 && ", ", h("a", { href: visit.classLink(name) }, name)]);
  const lines = [
    item.damaged_shots > 0 &&
      `The file of ${count(item.damaged_shots, "shot")} is damaged. Add the same photo again, or delete the shot.`,
    item.held_shots > 0 && [
      h("a", { href: visit.link("held") }, `${count(item.held_shots, "shot")} held`),
      ": stored, but not used.",
    ],
    rivals.length > 0 && [
      "Confused with ",
      rivals,
      ". Add photos that show the difference, or merge them if they are one thing.",
    ],
    item.suspect_shots > 0 &&
      `${count(item.suspect_shots, "shot")} looked more like another class. Check the marked ones.`,
    item.needs_shots && "More photos would help. Vary the angle, the light and the background.",
  ].filter(Boolean);
  return lines.length > 0 && notice(lines.map((line) => h("p", line)));
}

/** The class as it is now. A URL holds only its name, which may have passed to another class since it was drawn. */
async function current(visit, item) {
  const now = await get(visit.classUrl(item.name));
  if (now.id !== item.id) throw new Error("Another class has this name now. Reload the page to see it.");
  return now;
}

function rename(visit, item) {
  const input = h("input", { name: "name", value: item.name, required: true, autocomplete: "off" });
  const submit = async ({ name }) => {
    await current(visit, item);
    const renamed = await send("PATCH", visit.classUrl(item.name), { name });
    visit.go(visit.classLink(renamed.name), { replace: true });
  };
  const body = field("New name", input, "Predictions use it at once, with no training.");
  dialog(visit, "Rename class", body, { action: "Rename", submit });
  input.select();
}

function merge(visit, item) {
  const hint = `All of its shots will move there, and ${quoted(item.name)} will be removed.`;
  const submit = async ({ into }) => {
    await current(visit, item);
    const merged = await send("POST", visit.classUrl(item.name, "/merge"), { into });
    visit.go(visit.classLink(merged.class.name), { replace: true });
    offerUndo(visit, `Merged ${quoted(item.name)} into ${quoted(merged.class.name)}.`, [merged.undo]);
  };
  const body = classField(visit, "Into class", { name: "into", hint, autofocus: true });
  dialog(visit, `Merge ${quoted(item.name)}`, body, { action: "Merge", submit, danger: true });
}

function remove(visit, item) {
  const consequence = async () => {
    const { shots: total } = await current(visit, item);
    return `Its ${count(total, "shot")} will be removed for good. A rollback does not undo this.`;
  };
  return confirm(visit, `Delete ${quoted(item.name)}?`, consequence, "Delete class", async () => {
    await send("DELETE", visit.classUrl(item.name));
    visit.go(visit.link("classes"), { replace: true });
    toast(`Deleted ${quoted(item.name)}.`);
  });
}

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** Text stays text, so that "007" keeps its zeros. Only a value that was a number or other JSON is read as such. */
function fromText(text, before) {
  const wasJson = before !== undefined && typeof before !== "string";
  return wasJson ? (parseJson(text) ?? text) : text;
}

async function editMetadata(visit, item) {
  const shown = new Map(Object.entries((await current(visit, item)).metadata));
  const rows = h(".stack");

  function addRow(key = "", value = "") {
    const keyInput = h("input", { "aria-label": "Field", placeholder: "Field", value: key });
    const valueInput = h("input", { "aria-label": "Value", placeholder: "Value", value: asText(value) });
    const row = h(
      ".toolbar",
      keyInput,
      valueInput,
      iconButton("trash", `Remove ${key || "this field"}`, () => row.remove()),
    );
    const original = valueInput.value;
    row.read = () => ({
      name: keyInput.value === key ? key : keyInput.value.trim(),
      text: valueInput.value,
      isEdited: keyInput.value !== key || valueInput.value !== original,
      before: shown.get(key),
    });
    rows.append(row);
    keyInput.focus();
  }

  // The user's edits are applied to what is stored now, so that they undo nobody else's.
  async function submit() {
    const entries = [...rows.children].map((row) => row.read()).filter(({ name, text }) => name || text);
    const names = new Set(entries.map(({ name }) => name));
    if (names.has("")) throw new Error("Give each value the name of a field, such as “price”.");
    if (names.size < entries.length) throw new Error("Two fields have the same name. Rename or remove one.");
    const metadata = new Map(Object.entries((await current(visit, item)).metadata));
    for (const name of shown.keys()) if (!names.has(name)) metadata.delete(name);
    for (const { name, text, before, isEdited } of entries) if (isEdited) metadata.set(name, fromText(text, before));
    await send("PATCH", visit.classUrl(item.name), { metadata: Object.fromEntries(metadata) });
    toast("Saved the metadata.");
  }

  for (const [key, value] of shown) addRow(key, value);
  if (!shown.size) addRow();
  const hint = h(
    "p.muted",
    "Such as an article number or a price. Your programs get it with each answer that names this class.",
  );
  const more = h(
    ".actions",
    button("Add a field", () => addRow(), { icon: "plus" }),
  );
  dialog(visit, `Metadata of ${quoted(item.name)}`, [hint, rows, more], { action: "Save", submit, wide: true });
}
