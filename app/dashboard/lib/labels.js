// Saying which class a photo belongs to. A class of null means the negatives.

import { get, projectUrl } from "./api.js";
import { fill, h } from "./dom.js";
import { quoted } from "./format.js";
import { button, dialog, field } from "./ui.js";

let listCount = 0;

/** A field for a class name, which suggests those that exist. */
export function classField(label, { kind, hint, ...attributes } = {}) {
  const list = h("datalist", { id: `classes-${++listCount}` });
  const suggest = async () => {
    const q = input.value;
    const found = await get(projectUrl("/classes"), { q, limit: 20, ...(kind && { kind }) }).catch(() => null);
    if (found && q === input.value)
      fill(
        list,
        found.items.map(({ name }) => h("option", { value: name })),
      );
  };
  const defaults = { name: "name", required: true, autocomplete: "off", list: list.id, pattern: ".*\\S.*" };
  const input = h("input", { ...defaults, ...attributes });
  for (const event of ["focus", "input"]) input.addEventListener(event, suggest);
  return h("div", field(label, input, hint), list);
}

export const destination = (name) => (name === null ? "the negatives" : quoted(name));

/** One button for each candidate, one for any other class and one for none. */
export function labelButtons(candidates, assign) {
  const other = () =>
    dialog("Which class is it?", classField("Class name", { hint: "Pick a class, or type a new name to make one." }), {
      action: "Add photo",
      submit: ({ name }) => assign(name.trim()),
    });
  return h(
    ".actions",
    candidates.map((name) => button(name, () => assign(name), { kind: "chip" })),
    button("Another class…", other, { kind: "chip quiet" }),
    button("None of these", () => assign(null), { kind: "chip quiet" }),
  );
}
