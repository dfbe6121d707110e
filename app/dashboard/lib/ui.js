// The parts that pages are made of.

import { get } from "./api.js";
import { clickEnded, fill, h, icon, refill } from "./dom.js";
import { on } from "./session.js";

export function toast(message, { error = false } = {}) {
  const close = h("button", { "aria-label": "Dismiss", onclick: () => note.remove() }, "×");
  const note = h(error ? ".toast.bad" : ".toast", { role: error && "alert" }, h("span", message), close);
  // An open dialog covers the page, and makes it inert.
  const above = error && [...document.querySelectorAll("dialog[open] > form > .problem")].at(-1);
  if (above) return void fill(above, message);
  fill(document.getElementById("toasts"), note);
  if (!error) setTimeout(() => note.remove(), 5000);
}

export const report = (error) => toast(error.message, { error: true });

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

export function button(text, work, { kind, icon: name, label } = {}) {
  const attributes = {
    type: "button",
    class: kind,
    "aria-label": label,
    title: label,
    onclick: () => busy(control, work),
  };
  const control = h("button.button", attributes, name && icon(name), text && h("span", text));
  return control;
}

/** A form that shows its own errors. `submit` gets its fields by name. */
export function form(submit, fields, actions) {
  const problem = h("p.problem", { role: "alert" });
  const onsubmit = (event) => {
    event.preventDefault();
    const control = element.querySelector("[type=submit]");
    if (!control) return; // Enter in a lone field submits even a form that has no such button.
    fill(problem);
    const values = Object.fromEntries(new FormData(element));
    busy(
      control,
      () => submit(values),
      (error) => fill(problem, error.message),
    );
  };
  const element = h("form.stack", { onsubmit }, fields, problem, h(".actions", actions));
  return element;
}

export const submitButton = (text, kind = "primary") => h("button.button", { type: "submit", class: kind }, text);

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

export const checkbox = (label, attributes) => h("label.check", h("input", { type: "checkbox", ...attributes }), label);

export const select = (attributes, options, chosen) =>
  h(
    "select",
    attributes,
    options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );

/** One choice among a few. */
export function segments(label, options, chosen, onChange) {
  const radio = (value) =>
    h("input", { type: "radio", name: label, checked: value === chosen, onchange: () => onChange(value) });
  const choices = options.map(([value, text]) => h("label", radio(value), text));
  return h(".segments", { role: "radiogroup", "aria-label": label }, choices);
}

/** A modal dialog. With `submit` it stays open until that succeeds; without, it only shows something. */
export function dialog(title, body, { action, submit, danger = false, wide = false, onClose } = {}) {
  const close = () => element.close();
  const leave = h("button.button", { type: "button", onclick: close, autofocus: danger }, submit ? "Cancel" : "Close");
  const actions = [leave, submit && submitButton(action, danger ? "destroy" : "primary")];
  const onclose = () => {
    element.remove();
    onClose?.();
  };
  const content = form((values) => submit(values).then(close), body, actions);
  const element = h("dialog", { "aria-label": title, class: wide && "wide", onclose }, h("h2", title), content);
  document.body.append(element);
  element.showModal();
  return element;
}

export const confirm = (title, consequence, action, submit) =>
  dialog(title, h("p", consequence), { action, submit, danger: true });

export const heading = (title, lead, ...actions) =>
  h("header.heading", h("div", h("h1", title), lead && h("p.muted", lead)), h(".actions", actions));

export const card = (title, ...body) => h("section.card.stack", title && h("h2", title), body);
export const badge = (text, tone) => h("span.badge", { class: tone }, text);
export const figure = (label, value, note) =>
  h(".card.figure", h("span.muted", label), h("strong", value), note && h("small", note));
export const thumbnail = (src, alt = "") => h("img.thumb", { loading: "lazy", src, alt });

export const empty = (name, title, text, ...actions) =>
  h(".empty", icon(name), h("h2", title), h("p.muted", text), h(".actions", actions));

export function table(label, columns, rows) {
  const head = h(
    "thead",
    h(
      "tr",
      columns.map((column) => h("th", { scope: "col" }, column)),
    ),
  );
  const body = h(
    "tbody",
    rows.map((cells) =>
      h(
        "tr",
        cells.map((cell, at) => h("td", { "data-column": columns[at] }, cell)),
      ),
    ),
  );
  return h(".table", h("table", { "aria-label": label }, head, body));
}

export function progress() {
  const [text, bar] = [h("small"), h("progress", { "aria-label": "Progress" })];
  const element = h(".field", { hidden: true }, bar, text);
  const update = (message, share) => {
    element.hidden = false;
    fill(text, message);
    if (share === null) bar.removeAttribute("value");
    else bar.value = share;
  };
  return { element, update };
}

/** A part of a page that is drawn again whenever the project changes, or by its own `redraw`. */
export async function live(signal, draw) {
  const element = h(".stack");
  let latest = 0;
  const update = async () => {
    const turn = ++latest;
    const content = await draw();
    await clickEnded();
    if (turn === latest) refill(element, content); // A slow answer must not replace a newer one.
  };
  element.redraw = () => update().catch((error) => signal.aborted || report(error));
  on("change", element.redraw, signal);
  await update();
  return element;
}

/** A live list, a page at a time. `restart` returns to the first page, for when `query` has changed. */
export async function paged(signal, url, size, draw, query = () => ({})) {
  let offset = 0;
  const load = () => get(url, { ...query(), limit: size, offset });
  const turn = (text, to, possible) => {
    const onclick = async () => {
      offset = to;
      await element.redraw();
      element.scrollIntoView();
    };
    return h("button.button", { type: "button", disabled: !possible, onclick }, text);
  };
  const element = await live(signal, async () => {
    let { items, total } = await load();
    if (offset && !items.length) {
      offset = Math.max(0, Math.ceil(total / size) - 1) * size;
      ({ items, total } = await load());
    }
    const place = h("span.muted", `${offset + 1}–${offset + items.length} of ${total.toLocaleString("en")}`);
    const pager = [
      turn("Previous", offset - size, offset > 0),
      place,
      turn("Next", offset + size, offset + size < total),
    ];
    return [await draw(items, total), total > size && h(".pager", pager)];
  });
  element.restart = () => {
    offset = 0;
    return element.redraw();
  };
  return element;
}

/** Calls `work` every `pause()` ms while the tab is visible, never twice at once. Gives a way to call it now. */
export function poll(signal, pause, work) {
  let timer;
  let queue = Promise.resolve();
  const step = async () => {
    clearTimeout(timer);
    if (signal.aborted) return;
    if (!document.hidden) await work();
    timer = setTimeout(now, pause());
  };
  const now = () => (queue = queue.then(step));
  document.addEventListener("visibilitychange", now, { signal });
  now();
  return now;
}
