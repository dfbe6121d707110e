import { projectUrl, shotImage } from "../lib/api.js";
import { h, icon } from "../lib/dom.js";
import { enrol, importZip } from "../lib/enrol.js";
import { choose, receiveFiles } from "../lib/files.js";
import { count, percent, quoted } from "../lib/format.js";
import { isAdmin, link } from "../lib/session.js";
import { badge, button, empty, heading, paged, segments, thumbnail } from "../lib/ui.js";

const PAGE = 60;

export const summary = ({ shots, recall }) =>
  count(shots, "shot") + (recall === null ? "" : ` · ${percent(recall)} recall`);

export async function classesPage(signal) {
  const query = { kind: "novel", q: "" };
  const addButton = (text) => button(text, () => enrol(), { kind: "primary", icon: "plus" });

  function draw(items, total) {
    if (total) return [h("small", { role: "status" }, count(total, "class")), h(".gallery", items.map(tile))];
    if (query.q) return empty("classes", "No match", `No class here has ${quoted(query.q)} in its name.`);
    if (query.kind === "base")
      return empty("classes", "No base classes", "This project knows only the classes that you add.");
    const advice = "Drop about five photos of one thing here, or a folder with a folder for each class.";
    return empty("classes", "No classes of your own yet", advice, addButton("Add your first class"));
  }

  receiveFiles(signal, (found) => {
    if (found.length === 1 && /\.zip$/i.test(found[0].file.name)) importZip(found[0].file);
    else enrol(found);
  });
  const gallery = await paged(signal, projectUrl("/classes"), PAGE, draw, () => query);
  const filter = (change) => gallery.restart(Object.assign(query, change));
  const search = { type: "search", placeholder: "Search classes", "aria-label": "Search classes" };
  return [
    heading(
      "Classes",
      "Drop photos, folders or a zip anywhere on this page.",
      h("a.button", { href: link("negatives") }, "Negatives"),
      button("Import", () => choose({ accept: ".zip" }, ([{ file }]) => importZip(file)), { icon: "upload" }),
      isAdmin() && h("a.button", { href: projectUrl("/export"), download: true }, icon("download"), "Export"),
      addButton("Add classes"),
    ),
    h(
      ".toolbar",
      h("input", { ...search, oninput: ({ target }) => filter({ q: target.value }) }),
      segments(
        "Kind",
        [
          ["novel", "Yours"],
          ["base", "Base"],
        ],
        query.kind,
        (kind) => filter({ kind }),
      ),
    ),
    gallery,
  ];
}

function tile(item) {
  const novel = item.kind === "novel";
  const marks = [
    item.confused_with.length > 0 && badge(`Confused with ${item.confused_with[0]}`, "bad"),
    item.suspect_shots > 0 && badge(`${count(item.suspect_shots, "shot")} to check`, "warn"),
    item.needs_shots && badge("Needs more shots", "warn"),
  ];
  return h(
    "a.tile",
    { href: link("class", item.name), title: item.name },
    novel &&
      h(".picture", item.cover ? thumbnail(shotImage(item.cover)) : h(".thumb", icon("photo")), h(".marks", marks)),
    h(".caption", h("span.name", item.name), h("small", novel ? summary(item) : "Base class")),
  );
}
