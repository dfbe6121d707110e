// Parts of a page that change while the user works on it, and the guards that keep a press on what it was meant for.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { number } from "./format.js";
import { emit, on } from "./session.js";
import { report } from "./ui.js";

// How long a person needs to notice that a button has moved.
const REACTION_MS = 450;

// The first click of a double click may put something else under the pointer, and a held Enter key repeats on
// whatever gets the focus next. So one gesture presses one thing, except on controls that are made for repeating.
function ignore(event) {
  event.preventDefault();
  event.stopPropagation();
}
addEventListener(
  "click",
  (event) => {
    if (event.detail > 1 && event.target.closest("button:not([data-repeats]), a")) ignore(event);
  },
  { capture: true },
);
addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && ignore(event), { capture: true });

let click = Promise.resolve();
addEventListener("pointerdown", () => {
  click = new Promise((resolve) => {
    addEventListener("click", () => setTimeout(resolve), { once: true, capture: true });
    setTimeout(resolve, 600); // Not every press ends in a click.
  });
});

/** Await it before redrawing unasked: a control that is replaced while it is pressed loses the click. */
export const clickEnded = () => click;

/** What a control does, and to which item. It stays the same when the control is drawn again. */
function meaning(control) {
  const item = control.closest("[data-key]")?.dataset.key;
  return `${item} ${control.getAttribute("aria-label") ?? control.getAttribute("href") ?? control.getAttribute("name") ?? control.textContent}`;
}

function buttonPlaces() {
  const place = (button) => {
    const { x, y } = button.getBoundingClientRect();
    return `${meaning(button)} ${Math.round(x)} ${Math.round(y)}`;
  };
  return new Map([...document.querySelectorAll("main button")].map((button) => [button, place(button)]));
}

/** Makes a change to the page. A button that it has moved, or put in another's place, takes no click for a moment. */
export function rearrange(change) {
  const before = new Set(buttonPlaces().values());
  change();
  const moved = [...buttonPlaces()].filter(([, place]) => !before.has(place)).map(([button]) => button);
  for (const button of moved) button.classList.add("just-moved");
  setTimeout(() => moved.forEach((button) => button.classList.remove("just-moved")), REACTION_MS);
}

/** Like `fill`, for what is in view. The keyboard keeps its place, and photos are not loaded again. */
export function refill(element, ...children) {
  const focused = element.contains(document.activeElement) ? meaning(document.activeElement) : null;
  const photos = new Map([...element.querySelectorAll("img.thumb")].map((image) => [image.src, image]));
  rearrange(() => {
    fill(element, children);
    for (const image of element.querySelectorAll("img.thumb")) {
      if (photos.has(image.src)) image.replaceWith(photos.get(image.src));
      photos.delete(image.src);
    }
  });
  if (focused === null) return;
  const controls = [...element.querySelectorAll("a, button, input, select, summary")];
  const successor = controls.find((control) => meaning(control) === focused) ?? element.closest("main");
  successor?.focus({ preventScroll: true });
}

/** Calls `show` with what `load` gives: now, and whenever the project has changed it. Gives a way to ask again. */
export async function follow(visit, load, show) {
  let latestTurn = 0;
  let shown;
  const update = async () => {
    const turn = ++latestTurn;
    const data = await load();
    await clickEnded();
    const text = JSON.stringify(data);
    if (turn !== latestTurn || text === shown) return; // A slow answer must not replace a newer one.
    shown = text;
    show(data);
  };
  const onError = (error) => {
    if (visit.signal.aborted) return;
    if (error.status === 404)
      emit("navigate"); // What the page is about has gone, and it will say so.
    else if (error.status) report(error); // The frame tells of a lost connection.
  };
  const reload = () => update().catch(onError);
  on("change", reload, visit.signal);
  await update();
  return reload;
}

/** An element that holds `draw(await load())`, and keeps itself up to date. Its `reload` asks again at once. */
export async function live(visit, load, draw) {
  const element = h(".stack");
  element.reload = await follow(visit, load, (data) => refill(element, draw(data)));
  return element;
}

/** For a part that takes long, so that the rest of its page need not wait. It says `meanwhile` until then. */
export function whenReady(promise, meanwhile) {
  const placeholder = h("p.loading", { hidden: !meanwhile }, meanwhile);
  promise.then(
    (element) => placeholder.replaceWith(element),
    (error) => placeholder.replaceWith(h("p.problem", error.message)),
  );
  return h(".stack", placeholder);
}

/** Like `live` for an `editForm`, which is left alone while it holds edits. It calls `onSaved` with what is stored. */
export async function liveForm(visit, load, draw) {
  const element = h(".stack");
  let form;
  const show = (data) => {
    form = draw(data, show);
    refill(element, form);
  };
  await follow(visit, load, (data) => form?.isEdited() || show(data));
  return element;
}

/** A live list, a page at a time. Call its `restart` after changing `query`. */
export async function paged(visit, url, size, draw, query = {}) {
  let offset = 0;

  async function load() {
    const asked = { ...query, limit: size, offset };
    const { items, total } = await get(url, asked);
    if (items.length || !asked.offset) return { items, total, asked };
    offset = Math.max(0, Math.ceil(total / size) - 1) * size; // The last page has just been emptied.
    return load();
  }

  function turn(text, to, possible) {
    const onclick = async () => {
      offset = to;
      await element.reload();
      element.scrollIntoView();
    };
    return h("button.button", { type: "button", disabled: !possible, onclick }, text);
  }

  function pager({ items, total, asked: { offset: first } }) {
    return h(
      ".pager",
      turn("Previous", first - size, first > 0),
      h("span.muted", `${number(first + 1)}–${number(first + items.length)} of ${number(total)}`),
      turn("Next", first + size, first + size < total),
    );
  }

  const element = await live(visit, load, (page) => [draw(page.items, page.total), page.total > size && pager(page)]);
  element.restart = () => {
    offset = 0;
    return element.reload();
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
  const now = () => {
    queue = queue.then(step);
  };
  document.addEventListener("visibilitychange", now, { signal });
  now();
  return now;
}
