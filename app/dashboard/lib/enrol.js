// Turning files, folders, camera photos and zips into shots.

import { asForm, projectUrl, send, shotsUrl, upload } from "./api.js";
import { takePhotos } from "./camera.js";
import { fill, h, icon } from "./dom.js";
import { choose, PHOTOS, receiveFiles } from "./files.js";
import { count, quoted } from "./format.js";
import { classField, destination } from "./labels.js";
import { button, dialog, progress, thumbnail, toast } from "./ui.js";

// Keeps a request well under the server's limits, and the progress bar moving.
const BATCH = 15;
const PREVIEWS = 6;

export function addedMessage(shots, where) {
  const known = shots.filter((shot) => shot.duplicate).length;
  return `Added ${count(shots.length - known, "shot")} to ${where}.${known ? ` ${known} had been added before.` : ""}`;
}

/** Asks what the photos show, then enrols them. With `into` (a name, or null for the negatives) they all go there. */
export function enrol(found = [], into = undefined) {
  const groups = new Map();
  const [list, bar, open] = [h(".stack"), progress(), new AbortController()];

  function preview(file) {
    const image = thumbnail(URL.createObjectURL(file), file.name);
    open.signal.addEventListener("abort", () => URL.revokeObjectURL(image.src));
    image.onerror = () => image.replaceWith(h(".thumb", { title: file.name }, icon("photo")));
    return image;
  }

  function drop(group) {
    groups.delete(group.folder);
    group.element.remove();
  }

  function newGroup(folder) {
    const group = { folder, files: [], strip: h(".strip"), tally: h("small"), problem: h("p.problem") };
    const name = into === undefined && classField("Class name", { value: folder });
    const remove = button("", () => drop(group), { kind: "quiet", icon: "trash", label: "Leave these photos out" });
    group.name = () => (name ? name.querySelector("input").value.trim() : into);
    group.element = h(".group", name, h(".actions", group.strip, group.tally, remove), group.problem);
    groups.set(folder, group);
    list.append(group.element);
    return group;
  }

  function add(more) {
    for (const { file, folder } of more) {
      const key = into === undefined ? folder : "";
      const group = groups.get(key) ?? newGroup(key);
      if (group.files.push(file) <= PREVIEWS) group.strip.append(preview(file));
      fill(group.tally, count(group.files.length, "photo"));
    }
    [...list.querySelectorAll("input")].find((input) => !input.value)?.focus();
  }

  async function submit() {
    const [all, shots] = [[...groups.values()], []];
    const total = all.reduce((sum, group) => sum + group.files.length, 0);
    if (!total) throw new Error("Add at least one photo first.");
    for (const group of all) {
      try {
        while (group.files.length && !open.signal.aborted) {
          bar.update(`Sent ${shots.length} of ${count(total, "photo")}`, shots.length / total);
          shots.push(...(await send("POST", shotsUrl(group.name()), asForm(group.files.slice(0, BATCH)))).shots);
          group.files.splice(0, BATCH);
        }
        drop(group);
      } catch (error) {
        // One bad folder does not hold up the others. It stays in the list, with the reason.
        fill(group.problem, error.message);
        fill(group.tally, `${count(group.files.length, "photo")} left`);
      }
    }
    bar.element.hidden = true;
    if (groups.size) throw new Error(`${shots.length} of ${count(total, "photo")} stored. The rest are listed above.`);
    toast(addedMessage(shots, all.length > 1 ? count(all.length, "class") : destination(all[0].name())));
  }

  const zone = h(
    ".dropzone",
    h("p", "Drop or paste photos here. Five or more, from different angles, work best."),
    into === undefined && h("small", "Each folder becomes a class of that name, so you can drop many at once."),
    h(
      ".actions",
      button("Choose photos", () => choose({ multiple: true, accept: PHOTOS }, add), { icon: "photo" }),
      button("Choose a folder", () => choose({ webkitdirectory: true }, add), { icon: "folder" }),
      button("Use the camera", () => takePhotos(add, { many: true }), { icon: "camera" }),
    ),
  );
  const title = into === undefined ? "Add classes" : `Add photos to ${destination(into)}`;
  dialog(title, [zone, list, bar.element], { action: "Enrol", submit, wide: true, onClose: () => open.abort() });
  receiveFiles(open.signal, add);
  add(found);
}

export function importZip(file) {
  const bar = progress();
  const submit = async () => {
    const result = await upload("POST", projectUrl("/import"), file, bar.update).finally(
      () => (bar.element.hidden = true),
    );
    const known = result.duplicates ? ` ${result.duplicates} had been added before.` : "";
    const summary = `Imported ${count(result.shots, "shot")} in ${count(result.classes, "class")}.${known}`;
    if (result.notes.length)
      dialog("Imported, with notes", [
        h("p", summary),
        h(
          "ul",
          result.notes.map((note) => h("li", note)),
        ),
      ]);
    else toast(summary);
  };
  const text = h("p", `Each folder in ${quoted(file.name)} becomes a class. Shots that are here already are kept.`);
  dialog("Import a zip", [text, bar.element], { action: "Import", submit });
}
