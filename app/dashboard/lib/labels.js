// Saying which class a photo belongs to, and taking it back. A class of null means the negatives.

import { get, send } from "./api.js";
import { dialog } from "./dialogs.js";
import { fill, h } from "./dom.js";
import { count, joined, quoted } from "./format.js";
import { busy, button, field, toast } from "./ui.js";

let listCount = 0;

/** A field for a class name, which suggests those that exist. */
export function classField(visit, label, { hint, ...attributes } = {}) {
  const list = h("datalist", { id: `classes-${++listCount}` });
  const suggest = async () => {
    const q = input.value;
    const found = await get(visit.url("/classes"), { q, limit: 20 }).catch(() => null);
    // A browser shows only options that hold what was typed, accents and all, unless their text does.
    const option = ({ name }) => h("option", { value: name }, !name.toLowerCase().includes(q.toLowerCase()) && q);
    if (found && q === input.value) fill(list, found.items.map(option));
  };
  const defaults = { name: "name", required: true, autocomplete: "off", list: list.id, pattern: ".*\\S.*" };
  const input = h("input", { ...defaults, title: "A name cannot be blank.", ...attributes });
  for (const event of ["focus", "input"]) input.addEventListener(event, suggest);
  return h("div", field(label, input, hint), list);
}

export const destination = (name) => (name === null ? "the negatives" : quoted(name));

export function askForClass(visit, assign) {
  const input = classField(visit, "Class name", { hint: "Pick a class, or type a new name to make one." });
  dialog(visit, "Which class is it?", input, { action: "Use this class", submit: ({ name }) => assign(name.trim()) });
}

/** One button for each candidate, one for any other class and one for none. Only one of them acts at a time. */
export function labelButtons(visit, candidates, assign) {
  const choose = (name) => busy(element, () => assign(name));
  const element = h(
    ".actions.labels",
    candidates.map((name) => button(name, () => choose(name), { kind: "chip", label: name })),
    button("Another class…", () => askForClass(visit, assign), { kind: "chip quiet" }),
    button("None of these", () => choose(null), { kind: "chip quiet" }),
  );
  return element;
}

/** `shots` are as a post answers with them. */
export function addedMessage(shots, name) {
  const duplicates = shots.filter((shot) => shot.duplicate).length;
  const doubles = shots.filter((shot) => shot.also_in.length);
  return joined([
    `Added ${count(shots.length - duplicates, "shot")} to ${destination(name)}.`,
    duplicates && `${duplicates} had been added before.`,
    doubles.length && `${doubles[0].filename} is also in ${destination(doubles[0].also_in[0])}.`,
    doubles.length > 1 && `${doubles.length - 1} more are in other classes too.`,
  ]);
}

/** Takes back the changes whose answers had these `undo` tokens, the last one first. */
export async function undo(visit, tokens) {
  for (const token of tokens.toReversed()) await send("POST", visit.url("/undo"), { token });
}

/** Tells of a change, with a button that takes it back. Gives what that button does. */
export function offerUndo(visit, message, tokens, afterwards) {
  const takeBack = async () => {
    await undo(visit, tokens);
    toast("Undone.");
    afterwards?.();
  };
  toast(message, { undo: takeBack });
  return takeBack;
}
