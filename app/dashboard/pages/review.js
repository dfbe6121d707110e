// The review queue. A photo keeps its place once it is shown, even after it is labelled, so that nothing slides
// under the pointer. The photos are laid out again only when the user asks.

import { get, send } from "../lib/api.js";
import { confirm, dialog } from "../lib/dialogs.js";
import { h, icon } from "../lib/dom.js";
import { count, percent, quoted, when } from "../lib/format.js";
import { addedMessage, askForClass, destination, labelButtons, offerUndo } from "../lib/labels.js";
import { follow, poll, refill } from "../lib/live.js";
import { isAdmin } from "../lib/session.js";
import { busy, button, empty, heading, iconButton, segments, select, thumbnail } from "../lib/ui.js";

const MOST_SHOWN = 200;
const PAUSE_MS = 5000;
const CANDIDATES = 3;
const KEEPING = [
  ["none", "Off"],
  ["uncertain", "Uncertain photos"],
  ["all", "Every photo"],
];
const USES = [
  ["shots", "Shots"],
  ["tests", "Test photos"],
];
const KEYS =
  "Keys, on a photo: arrows move, Space selects, A selects all, 1 to 3 take a label, C another class, N none of these.";

export async function reviewPage(visit) {
  const page = new ReviewPage(visit);
  await page.start();
  return page.parts;
}

class ReviewPage {
  #head = h("div");
  #tools = h(".stack");
  #grid = h(".stack", { onkeydown: (event) => this.#onKey(event) });
  #selectionBar = h(".selection", { hidden: true, role: "region", "aria-label": "Selected photos" });
  parts = [this.#head, this.#tools, this.#grid, this.#selectionBar];

  #visit;
  #project;
  #total = 0;
  #waiting = new Map(); // What is in the queue now, by id.
  #laidOut = []; // The ids in view, in their places.
  #outcomes = new Map(); // For photos that were dealt with here, by id: {text, takeBack}.
  #sending = new Set();
  #selected = new Set();
  #lastClicked = null;
  #filter = undefined; // Only photos that were given this name. null is for those that were given none.
  #use = "shots";

  constructor(visit) {
    this.#visit = visit;
  }

  async start() {
    const load = () =>
      Promise.all([get(this.#visit.url()), get(this.#visit.url("/review"), { order: "alike", limit: MOST_SHOWN })]);
    const reload = await follow(this.#visit, load, ([project, { items, total }]) => {
      this.#project = project;
      this.#total = total;
      this.#waiting = new Map(items.map((item) => [item.id, item]));
      if (this.#laidOut.length) this.#draw();
      else this.#layOut();
    });
    poll(
      this.#visit.signal,
      () => PAUSE_MS,
      () => this.#project.review && reload(),
    );
  }

  #isOpen = (id) => this.#waiting.has(id) && !this.#outcomes.has(id);
  #openInView = () => this.#laidOut.filter(this.#isOpen);
  #open = () => [...this.#waiting.values()].filter(({ id }) => this.#isOpen(id));
  #matching = () => this.#open().filter(({ label }) => this.#filter === undefined || label === this.#filter);
  #candidates = (id) =>
    this.#waiting
      .get(id)
      .top.slice(0, CANDIDATES)
      .map(({ label }) => label);

  #layOut() {
    if (!this.#matching().length) this.#filter = undefined;
    this.#laidOut = this.#matching().map(({ id }) => id);
    this.#selected.clear();
    this.#draw();
  }

  #draw() {
    const tiles = this.#laidOut.map((id) => (this.#isOpen(id) ? this.#tile(id) : this.#doneTile(id)));
    refill(this.#head, this.#heading());
    refill(this.#tools, this.#toolbar());
    refill(this.#grid, tiles.length ? [h(".gallery.reviews", tiles), h("small.keys", KEYS)] : this.#nothing());
    this.#showSelection();
  }

  #heading() {
    const { review, review_all: all } = this.#project;
    const keep = async (choice) =>
      send(
        "PATCH",
        this.#visit.url(),
        choice === "none" ? { review: false } : { review: true, review_all: choice === "all" },
      );
    const kept = all ? "all" : "uncertain";
    const onchange = ({ target }) => busy(target, () => keep(target.value));
    const setting =
      isAdmin() && h("label.check", "Keep", select({ name: "keep", onchange }, KEEPING, review ? kept : "none"));
    return heading("Review", "Label photos that your programs sent. Alike photos lie side by side.", setting);
  }

  #nothing() {
    const { review, review_all: all } = this.#project;
    const which = all ? "" : " when geoshot is unsure of them";
    if (review)
      return empty("review", "Nothing to review", `Photos that your programs send to /predict appear here${which}.`);
    const turnOn = button("Turn review on", () => send("PATCH", this.#visit.url(), { review: true }), {
      kind: "primary",
    });
    const text = "No photo sent for prediction is stored. An admin can turn review on to keep them.";
    return empty("review", "Review is off", text, isAdmin() && turnOn);
  }

  #toolbar() {
    if (!this.#laidOut.length) return null;
    const groups = [...Map.groupBy(this.#open(), ({ label }) => label)].sort(([, a], [, b]) => b.length - a.length);
    const names = new Map(groups.map(([name, items]) => [name, items.length]));
    if (this.#filter !== undefined && !names.has(this.#filter)) names.set(this.#filter, 0);
    const options = [...names].map(([name, size]) => [JSON.stringify(name), `${name ?? "Unknown"} (${size})`]);
    const onchange = ({ target }) => {
      this.#filter = target.value ? JSON.parse(target.value) : undefined;
      this.#layOut();
    };
    const filter = select(
      { name: "filter", onchange },
      [["", `All photos (${this.#open().length})`], ...options],
      JSON.stringify(this.#filter),
    );

    const name = this.#filter;
    const inView = this.#openInView();
    const acceptable = name ? inView.filter((id) => this.#waiting.get(id).label === name) : [];
    const unseen = this.#matching().filter(({ id }) => !this.#laidOut.includes(id));
    const rest = inView.length ? unseen.length : this.#open().length;
    return [
      h(
        ".actions",
        h("label.check", "Show", filter),
        h(
          ".check",
          "Use as",
          segments("Use as", USES, this.#use, (use) => (this.#use = use)),
        ),
        inView.length > 0 && button("Select all", () => this.#select(inView, true)),
        acceptable.length > 0 &&
          button(`Accept ${acceptable.length} as ${quoted(name)}`, () => this.#assign(acceptable, name), {
            kind: "primary",
          }),
        rest > 0 && button(`Show ${count(rest, "more photo")}`, () => this.#layOut()),
        !inView.length && !rest && h("strong", "Nothing to review"),
      ),
      this.#total > MOST_SHOWN &&
        h("small", `These are the ${MOST_SHOWN} least certain of ${count(this.#total, "photo")}.`),
    ];
  }

  #tile(id) {
    const { filename, label, confidence, created_at: sent } = this.#waiting.get(id);
    const box = h("input", { type: "checkbox", "aria-label": `Select ${filename}` });
    const given = label === null ? "Unknown" : `${label} · ${percent(confidence)}`;
    const enlarge = () => {
      const picture = h("img.large", { src: this.#visit.imageUrl("review", id, 1024), alt: "" });
      dialog(this.#visit, filename, [picture, h("small", `Sent ${when(sent)}`)], { wide: true });
    };
    return h(
      "article.tile",
      { "data-key": id },
      h(
        ".picture",
        { onclick: (event) => this.#onClick(id, event) },
        thumbnail(this.#visit.imageUrl("review", id), filename),
        box,
      ),
      h(
        ".caption.row",
        h(".name", { title: given }, given),
        iconButton("zoom", `View ${filename}`, enlarge),
        isAdmin() && iconButton("trash", `Discard ${filename}`, () => this.#discard([id])),
      ),
      h(
        ".caption",
        labelButtons(this.#visit, this.#candidates(id), (name) => this.#assign([id], name)),
      ),
    );
  }

  #doneTile(id) {
    const { text, takeBack, height } = this.#outcomes.get(id) ?? { text: "No longer in the queue" };
    const undo = takeBack && button("Undo", takeBack, { label: `Undo: ${text}` });
    return h(
      "article.tile.done",
      { "data-key": id, style: { minHeight: `${height ?? 0}px` } },
      h(".thumb", icon("check"), h("span.name", { title: text }, text), undo),
    );
  }

  #onClick(id, { shiftKey }) {
    const ends = [id, shiftKey ? this.#lastClicked : id]
      .map((end) => this.#laidOut.indexOf(end))
      .filter((at) => at >= 0);
    this.#lastClicked = id;
    this.#select(this.#laidOut.slice(Math.min(...ends), Math.max(...ends) + 1), !this.#selected.has(id));
  }

  #select(ids, isSelected) {
    for (const id of ids) {
      if (isSelected) this.#selected.add(id);
      else this.#selected.delete(id);
    }
    this.#showSelection();
  }

  #chosen = () => this.#openInView().filter((id) => this.#selected.has(id));
  #element = (id) => this.#grid.querySelector(`[data-key="${id}"]`);
  #checkbox = (id) => this.#element(id)?.querySelector("input");

  /** The candidates that most of these photos have, with a first place counting most. */
  #commonCandidates(ids) {
    const votes = new Map();
    for (const id of ids) {
      this.#candidates(id).forEach((name, rank) => votes.set(name, (votes.get(name) ?? 0) + CANDIDATES - rank));
    }
    return [...votes.keys()].sort((a, b) => votes.get(b) - votes.get(a)).slice(0, CANDIDATES);
  }

  #showSelection() {
    for (const id of this.#openInView()) this.#checkbox(id).checked = this.#selected.has(id);
    const ids = this.#chosen();
    this.#selectionBar.hidden = !ids.length;
    refill(
      this.#selectionBar,
      ids.length > 0 && [
        h("strong", `${ids.length} selected`),
        labelButtons(this.#visit, this.#commonCandidates(ids), (name) => this.#assign(ids, name)),
        isAdmin() && iconButton("trash", "Discard the selected photos", () => this.#discard(ids)),
        button("Clear", () => this.#select(ids, false), { kind: "quiet" }),
      ],
    );
  }

  #onKey(event) {
    const tile = event.target.closest(".tile");
    if (!tile || event.ctrlKey || event.metaKey || event.altKey) return;
    const id = tile.dataset.key;
    const columns = getComputedStyle(tile.parentElement).gridTemplateColumns.split(" ").length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    if (step) {
      event.preventDefault();
      const next = this.#focusFrom(id, step);
      if (next && event.shiftKey) this.#select([id, next], true);
      return;
    }
    const ids = this.#chosen().length ? this.#chosen() : [id].filter(this.#isOpen);
    if (event.repeat || !ids.length) return;
    const key = event.key.toLowerCase();
    const assign = (name) => busy(tile, () => this.#assign(ids, name));
    const candidate = this.#commonCandidates(ids)[Number(key) - 1];
    if (candidate !== undefined) assign(candidate);
    else if (key === "n") assign(null);
    else if (key === "c") askForClass(this.#visit, (name) => this.#assign(ids, name));
    else if (key === "a") this.#select(this.#openInView(), true);
    else if (key === "escape") this.#select(ids, false);
    else return;
    event.preventDefault();
  }

  /** Moves the keyboard to the next photo that is still to be labelled, in steps of `step`. Gives its id. */
  #focusFrom(id, step, options) {
    let at = this.#laidOut.indexOf(id) + step;
    while (this.#laidOut[at] && !this.#isOpen(this.#laidOut[at])) at += step;
    this.#checkbox(this.#laidOut[at])?.focus(options);
    return this.#laidOut[at];
  }

  async #assign(ids, name) {
    if (ids.some((id) => this.#sending.has(id))) return;
    const use = this.#use;
    let stored;
    for (const id of ids) this.#sending.add(id);
    try {
      stored = await send("POST", this.#visit.url("/review"), { ids, class: name, as: use });
    } finally {
      for (const id of ids) this.#sending.delete(id);
    }
    const label = name === null ? "“not ours”" : quoted(name);
    const message =
      use === "shots" ? addedMessage(stored.shots, name) : `Added ${count(ids.length, "test photo")} as ${label}.`;
    const text = use === "shots" ? `In ${destination(name)}` : `Test photo: ${label}`;
    const takeBack = offerUndo(this.#visit, message, [stored.undo], () => {
      for (const id of ids) this.#outcomes.delete(id);
      this.#draw();
    });
    this.#finish(ids, { text, takeBack: ids.length === 1 && takeBack });
  }

  #discard(ids) {
    const title = ids.length === 1 ? "Discard this photo?" : `Discard ${count(ids.length, "photo")}?`;
    const consequence = "Nothing is learned from a discarded photo, and it is not kept if it is sent again.";
    return confirm(this.#visit, title, consequence, "Discard", async () => {
      for (const id of ids.filter(this.#isOpen)) {
        await send("DELETE", this.#visit.url(`/review/${id}`));
        this.#finish([id], { text: "Discarded" });
      }
    });
  }

  #finish(ids, outcome) {
    const focused = document.activeElement;
    const movesOn = this.#selectionBar.contains(focused) || ids.includes(focused.closest("[data-key]")?.dataset.key);
    for (const id of ids) {
      this.#outcomes.set(id, { ...outcome, height: this.#element(id)?.offsetHeight });
      this.#selected.delete(id);
    }
    this.#draw();
    if (movesOn) this.#focusFrom(ids[0], 1, { preventScroll: !focused.matches("input") });
  }
}
