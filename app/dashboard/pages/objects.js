// The objects in a photo: finding them, showing their boxes, and drawing one.
// A box is [left, top, right, bottom] in pixels of the upright photo.

import { asForm, read, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, joined, percent } from "../lib/format.js";

// On the screen. A shorter drag is a click.
const LEAST_DRAG_PX = 10;

export async function findObjects(visit, file) {
  const url = withQuery(visit.url("/detect"), { unknown: true });
  const { results } = await read("POST", url, asForm([file]), visit.signal);
  if (results[0].error) throw new Error(results[0].error);
  return results[0].objects;
}

export function describeObjects(objects) {
  const byLabel = Map.groupBy(objects, ({ label }) => label);
  const unnamed = byLabel.get(null)?.length;
  byLabel.delete(null);
  const named = [...byLabel].map(([label, { length }]) => (length > 1 ? `${length} × ${label}` : label));
  return joined([
    named.length ? `Found ${named.join(", ")}.` : "Found no object of your classes.",
    unnamed && `${count(unnamed, "object")} got no name.`,
    objects.length ? "Click a box to teach it, or draw your own." : "Draw a box round one to teach it.",
  ]);
}

const area = ([left, top, right, bottom]) => (right - left) * (bottom - top);

function placeOf([left, top, right, bottom], { width, height }) {
  return {
    left: percent(left / width, 2),
    top: percent(top / height, 2),
    width: percent((right - left) / width, 2),
    height: percent((bottom - top) / height, 2),
  };
}

/**
 * Lies on a photo of this `size`, with a button for each object. `onChoose` gets a box that is clicked or drawn.
 * A mouse can always draw. A finger scrolls the page instead, unless `isDrawing`.
 */
export function boxLayer(size, objects, chosen, isDrawing, onChoose) {
  function boxButton({ box, label }) {
    const attributes = {
      type: "button",
      class: label === null && "unnamed",
      style: placeOf(box, size),
      title: label,
      "data-key": String(box),
      "aria-label": label ?? "Object with no name",
      "aria-pressed": String(String(box) === String(chosen)),
      onclick: () => onChoose(box),
    };
    return h("button.box", attributes, label !== null && h("span.name", label));
  }
  const smallestOnTop = objects.toSorted((a, b) => area(b.box) - area(a.box));
  const attributes = { class: isDrawing && "drawing", role: "group", "aria-label": "Boxes" };
  const layer = h(".boxes", attributes, smallestOnTop.map(boxButton));
  layer.addEventListener("pointerdown", (press) => {
    const mayDraw = isDrawing || press.pointerType === "mouse";
    if (mayDraw && press.isPrimary && press.button === 0) drawing = draw(layer, size, press, onChoose);
  });
  return layer;
}

let drawing = Promise.resolve();

/** Await it before redrawing unasked, which would take the photo from under the pointer. */
export const drawingEnded = () => drawing;

/** Follows one press until it ends. */
function draw(layer, size, press, onDrawn) {
  const { promise, resolve } = Promise.withResolvers();
  const pressed = new AbortController();
  const draft = h(".box.draft");

  function pointOf({ clientX, clientY }) {
    const { left, top, width, height } = layer.getBoundingClientRect();
    const within = (share) => Math.min(1, Math.max(0, share));
    return {
      x: Math.round(size.width * within((clientX - left) / width)),
      y: Math.round(size.height * within((clientY - top) / height)),
    };
  }
  const start = pointOf(press);

  function boxTo(event) {
    const { x, y } = pointOf(event);
    return [Math.min(start.x, x), Math.min(start.y, y), Math.max(start.x, x), Math.max(start.y, y)];
  }
  const isDrag = ({ clientX, clientY }) =>
    Math.min(Math.abs(clientX - press.clientX), Math.abs(clientY - press.clientY)) >= LEAST_DRAG_PX;

  function onMove(event) {
    Object.assign(draft.style, placeOf(boxTo(event), size));
    if (isDrag(event)) layer.append(draft);
  }

  function onEnd(event) {
    pressed.abort();
    draft.remove();
    const box = boxTo(event);
    if (event.type === "pointerup" && isDrag(event) && area(box) > 0) onDrawn(box);
    setTimeout(resolve); // After the click, if it was one.
  }

  for (const [type, listener] of Object.entries({ pointermove: onMove, pointerup: onEnd, pointercancel: onEnd })) {
    addEventListener(type, (event) => event.pointerId === press.pointerId && listener(event), {
      signal: pressed.signal,
    });
  }
  return promise;
}
