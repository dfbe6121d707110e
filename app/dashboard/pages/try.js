import { asForm, get, read, send, withQuery } from "../lib/api.js";
import { takePhotos } from "../lib/camera.js";
import { bar, heatMap } from "../lib/charts.js";
import { fill, h, icon } from "../lib/dom.js";
import { addClasses } from "../lib/enrol.js";
import { choose, PHOTOS, photosAmong, receiveFiles } from "../lib/files.js";
import { count, joined, percent, quoted } from "../lib/format.js";
import { destination, labelButtons, offerUndo } from "../lib/labels.js";
import { clickEnded, live, refill } from "../lib/live.js";
import { on } from "../lib/session.js";
import { badge, button, card, checkbox, heading, noPhoto, thumbnail, toast } from "../lib/ui.js";
import { boxLayer, describeObjects, drawingEnded, findObjects } from "./objects.js";

// Each is explained again whenever the project changes.
const MOST_PHOTOS = 24;

export async function tryPage(visit) {
  const strip = h(".tried", { role: "group", "aria-label": "Your photos" });
  const stage = h(".card.stack.stage");
  const answer = h(".stack.answer", { "aria-live": "polite" });
  const teaching = h(".stack.teaching");
  const nearest = h("div");
  // Each is {file, isStale, box, corrections}, and then has a `result` and its `version`, or a `problem`.
  // `box` is the part that is being taught, or null for all of it. It has `objects` once they have been asked for.
  let photos = [];
  let shown = null;
  let showsHeat = true;
  let isDrawing = false;
  let isAsking = false;

  const sources = () =>
    h(
      ".actions",
      button("Choose photos", () => choose({ accept: PHOTOS, multiple: true }, open), {
        kind: !shown && "primary",
        icon: "photo",
      }),
      button("Use the camera", () => takePhotos(visit, open), { icon: "camera" }),
    );

  function open(found) {
    const files = photosAmong(found);
    if (!files.length) return;
    if (files.length > MOST_PHOTOS)
      toast(`Only the first ${MOST_PHOTOS} of ${count(files.length, "photo")} are tried.`);
    photos = files.slice(0, MOST_PHOTOS).map((file) => ({ file, isStale: true, box: null, corrections: new Map() }));
    show(photos[0]);
    scrollTo(0, 0);
    explainStale();
  }

  /** One at a time, starting with the photo in view. */
  async function explainStale() {
    if (isAsking) return;
    isAsking = true;
    while (!visit.signal.aborted) {
      const photo = [shown, ...photos].find((candidate) => candidate?.isStale);
      if (!photo) break;
      photo.isStale = false;
      Object.assign(photo, await explain(visit, photo.file));
      if (photo.objects) photo.objects = await findObjects(visit, photo.file).catch(() => null);
      await showUnasked(photo);
    }
    isAsking = false;
  }

  async function showUnasked(photo) {
    await clickEnded();
    await drawingEnded();
    if (photo === shown) show(photo);
    else drawStrip();
  }

  function drawStrip() {
    const tile = (photo, at) => {
      const text = photo.problem ? "No answer" : photo.result ? (photo.result.label ?? "Unknown") : "Looking…";
      const attributes = {
        "data-key": at,
        "aria-pressed": String(photo === shown),
        title: photo.file.name,
        onclick: () => show(photo),
      };
      return h(
        "button.tile",
        attributes,
        photo.result ? thumbnail(photo.result.picture) : noPhoto(),
        h("small.name", text),
      );
    };
    refill(strip, photos.length > 1 && photos.map(tile));
  }

  function show(photo) {
    shown = photo;
    const { result, version, problem } = photo;
    page.classList.add("has-photo");
    drawStrip();
    refill(
      stage,
      h(".mount", result && picture(photo)),
      result && boxTools(photo),
      h(".actions.spread", sources(), result && heatToggle()),
    );
    if (problem) refill(answer, card("No answer", h("p.problem", problem)));
    else refill(answer, result ? verdict(result, version) : card(null, h("p.loading", "Looking…")));
    refill(teaching, result && teachingCard(photo));
    refill(nearest, result && nearestShots(visit, result.nearest));
  }

  /** The server's own picture, as a browser cannot show every format, and may turn one differently. */
  function picture(photo) {
    const { result } = photo;
    const image = h("img", { src: result.picture, alt: "The photo being classified" });
    const boxes = boxLayer(result, boxesOf(photo), photo.box, isDrawing, (box) => chooseBox(photo, box));
    return h(".photo", { class: !showsHeat && "plain" }, image, heatMap(result.heat_map), boxes);
  }

  function chooseBox(photo, box) {
    photo.box = box;
    isDrawing = false;
    showsHeat = false; // It is of the whole photo.
    show(photo);
  }

  /** Objects are found only when asked for, as the first time downloads a large network. */
  function boxTools(photo) {
    const find = async () => {
      photo.isFinding = true;
      show(photo);
      try {
        photo.objects = await findObjects(visit, photo.file);
        showsHeat = false;
      } finally {
        photo.isFinding = false;
        await showUnasked(photo);
      }
    };
    const toggleDrawing = () => {
      isDrawing = !isDrawing;
      show(photo);
    };
    return [
      h(
        ".actions",
        !photo.objects && !photo.isFinding && button("Find objects", find, { icon: "zoom" }),
        button(isDrawing ? "Stop drawing" : "Draw a box", toggleDrawing, { icon: "box" }),
      ),
      h("small", { role: "status", hidden: !boxStatus(photo, isDrawing) }, boxStatus(photo, isDrawing)),
    ];
  }

  function heatToggle() {
    const onchange = ({ target }) => {
      showsHeat = target.checked;
      stage.querySelector(".photo").classList.toggle("plain", !showsHeat);
    };
    return checkbox("Show heat map", { name: "heat", checked: showsHeat, onchange });
  }

  function setCorrection(photo, box, correction) {
    if (correction) photo.corrections.set(String(box), correction);
    else photo.corrections.delete(String(box));
    showUnasked(photo);
  }

  function teachingCard(photo) {
    const correction = photo.corrections.get(String(photo.box));
    const toWhole = button("Back to the whole photo", () => chooseBox(photo, null), { kind: "quiet" });
    return card(
      photo.box ? "Teach it this box" : "Teach it",
      correction ? corrected(photo, correction) : labelChoice(photo),
      photo.box && h(".actions", toWhole),
    );
  }

  function labelChoice(photo) {
    const { box } = photo;
    const assign = async (name) => {
      const url = withQuery(visit.url("/corrections"), { class: name, box: box?.join() });
      const stored = await send("POST", url, asForm([photo.file]));
      const message = correctionMessage(stored, name);
      const takeBack = offerUndo(visit, message, [stored.undo], () => setCorrection(photo, box, null));
      const taught = stored.class?.name ?? null;
      setCorrection(photo, box, { box, name: taught, message, takeBack, resultBefore: photo.result });
    };
    const found = photo.objects?.find((object) => String(object.box) === String(box));
    const candidates = [found?.label, ...photo.result.top.map(({ label }) => label)].filter(Boolean);
    const advice = box
      ? "Say what is in the box, and that part becomes a shot."
      : "Wrong? Say what it is, and the photo becomes a shot.";
    return [h("p.muted", advice), labelButtons(visit, [...new Set(candidates)], assign)];
  }

  function corrected({ box, result }, correction) {
    const { name, message, takeBack, resultBefore } = correction;
    const isUnchanged = !box && result !== resultBefore && result.label !== name;
    return [
      h("p", message, " ", h("a", { href: visit.classLink(name) }, "See the shots")),
      isUnchanged && h("p.notice", whyUnchanged(result, name)),
      h(".actions", button("Undo", takeBack, { label: "Undo this correction" })),
    ];
  }

  function explainAgain() {
    for (const photo of photos) photo.isStale = true;
    explainStale();
  }

  receiveFiles(visit.signal, open);
  on("change", explainAgain, visit.signal);
  fill(stage, h(".dropzone.tall", icon("upload"), h("h2", "Drop or paste photos"), sources()));
  const page = h(
    ".stack.try",
    heading("Try it", "See what geoshot makes of a photo, and why."),
    strip,
    h(".columns", stage, answer, teaching),
    nearest,
  );
  const start = await live(
    visit,
    () => get(visit.url()),
    (project) => guide(visit, project),
  );
  if (!shown) fill(answer, start);
  return page;
}

async function explain(visit, file) {
  try {
    const { version, results } = await read("POST", visit.url("/explain"), asForm([file]), visit.signal);
    const [result] = results;
    return result.error ? { result: null, problem: result.error } : { result, version, problem: null };
  } catch (error) {
    return { result: null, problem: error.message };
  }
}

/** The one being taught, those that were found, and those that were taught, each once. */
function boxesOf({ box: chosen, objects, corrections }) {
  const taught = [...corrections.values()].map(({ box, name }) => ({ box, label: name }));
  const all = [{ box: chosen, label: null }, ...(objects ?? []), ...taught].filter(({ box }) => box);
  return [...new Map(all.map((object) => [String(object.box), object])).values()];
}

function boxStatus({ isFinding, objects }, isDrawing) {
  if (isDrawing) return "Drag over the photo, from one corner of the object to the other.";
  if (isFinding) return "Looking for objects. A server's first search downloads a network, which can take minutes.";
  return objects && describeObjects(objects);
}

function correctionMessage({ shots: [shot], moved_from: movedFrom }, name) {
  if (movedFrom.length)
    return `Moved the shot from ${movedFrom.map(destination).join(" and ")} to ${destination(name)}.`;
  return shot.duplicate ? `It is in ${destination(name)} already.` : `Added 1 shot to ${destination(name)}.`;
}

/** For a photo that still gets another answer than the one it was taught. */
function whyUnchanged({ label, top }, taught) {
  const still = `The answer is still ${label === null ? "Unknown" : quoted(label)}.`;
  if (taught === null && top[0].stream === "base") {
    return `${still} That label comes from the base, and negatives keep photos only from your own classes. To be rid of such labels, raise the threshold or change to the base “None”, on the Projects page.`;
  }
  return `${still} It may change once the shot has been trained on and its version serves. If not, add more photos like it.`;
}

function guide(visit, { classes, base }) {
  const step = (done, title, text) => h("li", { class: done && "done" }, h("strong", title), h("p.muted", text));
  const known = base.classes
    ? `The base knows ${count(base.classes, "class")} already.`
    : "This project starts with none.";
  const taught = classes ? `You have added ${count(classes, "class")}.` : `Five photos are enough. ${known}`;
  const docs = h("a", { href: "../docs" }, "POST /predict");
  return card(
    classes ? "What next" : "Get started",
    h(
      "ol.steps",
      step(classes > 0, "Teach it a class", taught),
      step(false, "Try a photo it has not seen", "If the answer is wrong, one click corrects it."),
      step(false, "Call it from your program", ["Send photos to ", docs, " with a key."]),
    ),
    h(
      ".actions",
      button("Add classes", () => addClasses(visit), { kind: !classes && "primary", icon: "plus" }),
    ),
  );
}

function verdict({ label, confidence, top }, version) {
  const why = top.length ? "It is not close enough to any class." : "There is no class to choose from yet.";
  const metadata = label === null ? [] : Object.entries(top[0].metadata ?? {});
  const fact = ([key, value]) => `${key}: ${typeof value === "string" ? value : JSON.stringify(value)}`;
  const score = ({ label: name, stream, probability, cosine }) =>
    h(
      "li",
      { title: `${name}: cosine ${cosine.toFixed(3)}` },
      h("span.name", name),
      badge(stream === "novel" ? "yours" : "base", stream),
      h("span.number", percent(probability, 1)),
      bar(probability, stream),
    );
  return card(
    null,
    h(
      ".verdict",
      h("h2", { class: label === null && "muted" }, label ?? "Unknown"),
      h("p.muted", label === null ? why : `${percent(confidence)} confident · version ${version}`),
      metadata.length > 0 && h("p", joined(metadata.map(fact), " · ")),
    ),
    h("ol.scores", { "aria-label": "Top scores" }, top.map(score)),
  );
}

function nearestShots(visit, shots) {
  const tile = ({ id, class: name, cosine }) =>
    h(
      "a.tile",
      { href: visit.classLink(name) },
      thumbnail(visit.imageUrl("shots", id)),
      h(".caption", h("span.name", name ?? "Negative"), h("small", `Similarity ${cosine.toFixed(2)}`)),
    );
  return shots.length > 0 && h("section.stack", h("h2", "Nearest shots"), h(".gallery.nearest", shots.map(tile)));
}
