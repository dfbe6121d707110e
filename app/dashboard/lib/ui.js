// The parts that pages are made of.

import { fill, h, icon } from "./dom.js";

const TOAST_MS = 6000;

/** A note at the foot of the page. An error, or a note with an `undo`, stays until it is dismissed or replaced. */
export function toast(message, { error = false, undo } = {}) {
  // An open dialog covers the page, so its errors go inside it.
  const inDialog = [...document.querySelectorAll("dialog[open] > form > .problem")].at(-1);
  if (error && inDialog) return void fill(inDialog, message);

  const note = h(
    error ? ".toast.bad" : ".toast",
    { role: error && "alert" },
    h("span", message),
    undo && button("Undo", undo),
    h("button.dismiss", { "aria-label": "Dismiss", onclick: () => note.remove() }, "×"),
  );
  fill(document.getElementById("toasts"), note);
  if (!error && !undo) setTimeout(() => note.remove(), TOAST_MS);
}

export const clearToasts = () => fill(document.getElementById("toasts"));

/** Tells of an error, unless it only says that the user has cancelled. */
export function report(error) {
  if (error.name !== "AbortError") toast(error.message, { error: true });
}

/** Runs `work` unless the control is still busy. Disabling it instead would lose the keyboard's place. */
export async function busy(control, work, onError = report) {
  if (control.hasAttribute("aria-busy")) return;
  control.setAttribute("aria-busy", "true");
  try {
    await work();
  } catch (error) {
    onError(error);
  } finally {
    control.removeAttribute("aria-busy");
  }
}

/** `label` names it for a screen reader. One that `repeats` also takes the second click of a double click. */
export function button(text, work, { kind, icon: iconName, label, repeats } = {}) {
  const attributes = {
    type: "button",
    class: kind,
    "aria-label": label,
    "data-repeats": repeats,
    title: label,
    onclick: () => busy(control, work),
  };
  const control = h("button.button", attributes, iconName && icon(iconName), text && h("span", text));
  return control;
}

export const iconButton = (iconName, label, work) => button("", work, { kind: "quiet", icon: iconName, label });

export const submitButton = (text, kind = "primary") => h("button.button", { type: "submit", class: kind }, text);

/** A form that shows its own errors. `submit` gets its fields by name. */
export function form(submit, fields, actions) {
  const problem = h("p.problem", { role: "alert" });
  const showError = (error) => (element.isConnected ? fill(problem, error.message) : report(error));
  const onsubmit = (event) => {
    event.preventDefault();
    const control = element.querySelector("[type=submit]:enabled");
    if (!control) return; // Enter in a lone field submits even a form that has no such button.
    fill(problem);
    const values = Object.fromEntries(new FormData(element));
    busy(control, () => submit(values), showError);
  };
  const element = h("form.stack", { onsubmit }, fields, problem, h(".actions", actions));
  return element;
}

function valueOf(control) {
  if (control.type === "checkbox") return control.checked;
  if (control.type === "number") return control.value === "" ? null : control.valueAsNumber;
  return control.value;
}

/**
 * A form for stored values. `save` gets only the fields that the user has changed and can see, so that it never
 * overwrites what someone else has changed meanwhile.
 */
export function editForm(save, fields, action) {
  const controls = () => [...element.elements].filter((control) => control.name);
  const submit = () => {
    const changed = controls().filter((control) => !control.disabled && valueOf(control) !== shown.get(control));
    if (!changed.length) return toast("Nothing was changed.");
    return save(Object.fromEntries(changed.map((control) => [control.name, valueOf(control)])));
  };
  const element = form(submit, fields, submitButton(action));
  const shown = new Map(controls().map((control) => [control, valueOf(control)]));
  element.isEdited = () => controls().some((control) => valueOf(control) !== shown.get(control));
  return element;
}

let fieldCount = 0;

export function field(label, control, hint) {
  control.id = `field-${++fieldCount}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    ".field",
    h("label", { for: control.id }, label),
    control,
    hint && h("small", { id: `${control.id}-hint` }, hint),
  );
}

/** A hidden field is disabled too, so that it is neither checked nor sent. */
export function showField(element, visible) {
  element.hidden = !visible;
  for (const control of element.querySelectorAll("input, select")) control.disabled = !visible;
}

export const checkbox = (label, attributes) => h("label.check", h("input", { type: "checkbox", ...attributes }), label);

export const searchBox = (label, onSearch) =>
  h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    oninput: ({ target }) => onSearch(target.value),
  });

/** `options` are pairs of a value and its text. */
export function select(attributes, options, chosen) {
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  return h("select", attributes, options.map(option));
}

/** One choice among a few. */
export function segments(label, options, chosen, onChange) {
  const choice = ([value, text]) => {
    const radio = h("input", {
      type: "radio",
      name: label,
      checked: value === chosen,
      onchange: () => onChange(value),
    });
    return h("label", radio, text);
  };
  return h(".segments", { role: "radiogroup", "aria-label": label }, options.map(choice));
}

export const heading = (title, lead, ...actions) =>
  h("header.heading", h("div", h("h1", title), lead && h("p.muted", lead)), h(".actions", actions));

export const card = (title, ...body) => h("section.card.stack", title && h("h2", title), body);

export const notice = (text, ...actions) => h(".notice", h("div", text), h(".actions", actions));

export const badge = (text, tone) => h("span.badge", { class: tone, title: text }, text);

export const figure = (label, value, note) =>
  h(".card.figure", h("span.muted", label), h("strong", value), note && h("small", note));

export function bullets(items) {
  const bullet = (item) => h("li", item);
  return h("ul.bullets", { tabindex: 0 }, items.map(bullet));
}

/** `pairs` are of a term and its value. */
export function facts(pairs) {
  const fact = ([term, value]) => [h("dt", term), h("dd", value)];
  return h("dl", pairs.map(fact));
}

export const noPhoto = () => h(".thumb", icon("photo"));

/** A file that is damaged, or that the browser cannot show, gets a plain tile. */
export const thumbnail = (src, alt = "") =>
  h("img.thumb", { loading: "lazy", src, alt, onerror: ({ target }) => target.replaceWith(noPhoto()) });

/** A thumbnail that opens something, with badges on it. */
export function pictureButton(src, label, open, marks) {
  const opener = h("button.picture", { "aria-label": label, onclick: () => busy(opener, open) }, thumbnail(src));
  return h(".picture", opener, h(".marks", marks));
}

export const empty = (iconName, title, text, ...actions) =>
  h(".empty", icon(iconName), h("h2", title), h("p.muted", text), h(".actions", actions));

/** A column with an empty title holds buttons. */
export function table(label, columns, rows) {
  const title = (column) => h("th", { scope: "col" }, column || h("span.unseen", "Actions"));
  const cell = (content, at) => h("td", { "data-column": columns[at] }, content);
  const row = (cells) => h("tr", cells.map(cell));
  const head = h("thead", h("tr", columns.map(title)));
  return h(".table", h("table", { "aria-label": label }, head, h("tbody", rows.map(row))));
}

/** A bar that shows while `during` runs. `update` takes a message and the share that is done, or null if unknown. */
export function progress() {
  const text = h("small");
  const bar = h("progress", { "aria-label": "Progress" });
  const element = h(".field", { hidden: true }, bar, text);

  function update(message, share) {
    fill(text, message);
    if (share === null) bar.removeAttribute("value");
    else bar.value = share;
  }

  let running = 0;
  async function during(work) {
    update("Working", null);
    running++;
    element.hidden = false;
    try {
      return await work();
    } finally {
      running--;
      element.hidden = running === 0;
    }
  }
  return { element, update, during, isRunning: () => running > 0 };
}
