import { h, icon } from "../../lib/dom.js";
import { addClasses } from "../../lib/enrol.js";
import { choose, receiveFiles } from "../../lib/files.js";
import { count, joined, percent, quoted } from "../../lib/format.js";
import { paged } from "../../lib/live.js";
import { isAdmin } from "../../lib/session.js";
import { badge, button, empty, heading, noPhoto, searchBox, segments, thumbnail } from "../../lib/ui.js";
import { damagedNotice } from "./damaged.js";
import { heldNotice } from "./held.js";

const PAGE = 60;
const KINDS = [
  ["novel", "Yours"],
  ["base", "Base"],
];

export const summary = ({ shots, recall }) =>
  joined([count(shots, "shot"), recall !== null && `${percent(recall)} recall`], " · ");

export async function classesPage(visit) {
  const query = { kind: "novel", q: "" };
  const add = (found) => addClasses(visit, found);
  const addButton = (text) => button(text, add, { kind: "primary", icon: "plus" });

  function draw(items, total) {
    const tiles = items.map((item) => tile(visit, item));
    if (total) return [h("small", { role: "status" }, count(total, "class")), h(".gallery", tiles)];
    if (query.q) return empty("classes", "No match", `No class here has ${quoted(query.q)} in its name.`);
    if (query.kind === "base")
      return empty("classes", "No base classes", "This project knows only the classes that you add.");
    const advice = "Drop about five photos of one thing here, or a folder with a folder for each class.";
    return empty("classes", "No classes of your own yet", advice, addButton("Add your first class"));
  }

  function filter(change) {
    Object.assign(query, change);
    gallery.restart();
  }

  receiveFiles(visit.signal, add);
  const [held, damaged, gallery] = await Promise.all([
    heldNotice(visit),
    damagedNotice(visit),
    paged(visit, visit.url("/classes"), PAGE, draw, query),
  ]);
  return [
    heading(
      "Classes",
      "Drop photos, folders or a zip anywhere on this page.",
      h("a.button", { href: visit.link("negatives") }, "Negatives"),
      button("Import", () => choose({ accept: ".zip" }, add), { icon: "upload" }),
      isAdmin() && h("a.button", { href: visit.url("/export"), download: true }, icon("download"), "Export"),
      addButton("Add classes"),
    ),
    held,
    damaged,
    h(
      ".toolbar",
      searchBox("Search classes", (q) => filter({ q })),
      segments("Kind", KINDS, query.kind, (kind) => filter({ kind })),
    ),
    gallery,
  ];
}

function tile(visit, item) {
  const isOwn = item.kind === "novel";
  const marks = [
    item.damaged_shots > 0 && badge(`${item.damaged_shots} damaged`, "bad"),
    item.held_shots > 0 && badge(`${item.held_shots} held`, "warn"),
    item.confused_with.length > 0 && badge(`Confused with ${item.confused_with[0]}`, "bad"),
    item.suspect_shots > 0 && badge(`${count(item.suspect_shots, "shot")} to check`, "warn"),
    item.needs_shots && badge("Needs more shots", "warn"),
  ];
  const cover = item.cover ? thumbnail(visit.imageUrl("shots", item.cover)) : noPhoto();
  return h(
    "a.tile",
    { href: visit.classLink(item.name), title: item.name },
    isOwn && h(".picture", cover, h(".marks", marks)),
    h(".caption", h("span.name", item.name), h("small", isOwn ? summary(item) : "Base class")),
  );
}
