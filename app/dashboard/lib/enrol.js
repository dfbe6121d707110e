// Collecting photos of one class, and posting them.

import { asForm, send } from "./api.js";
import { takePhotos } from "./camera.js";
import { dialog } from "./dialogs.js";
import { fill, h } from "./dom.js";
import { choose, isInFolder, PHOTOS, photosAmong, receiveFiles } from "./files.js";
import { count } from "./format.js";
import { importCatalogue } from "./import.js";
import { addedMessage, classField, destination, offerUndo, undo } from "./labels.js";
import { bullets, button, iconButton, progress, showField, thumbnail, toast } from "./ui.js";

// Keeps a request well under the server's limits, and the progress bar moving.
const BATCH = 15;
const PREVIEWS = 8;
const ZIP_OR_TABLE = /\.(zip|csv|tsv)$/i;

const isCatalogue = (found) => found.some((item) => isInFolder(item) || ZIP_OR_TABLE.test(item.path));

/** Folders, zips and tables are read by the server as a catalogue. Loose photos become one class. */
export function addClasses(visit, found = []) {
  collectPhotos(visit, found, {
    title: "Add classes",
    action: "Enrol",
    importAs: "shots",
    nameField: classField(visit, "Class name"),
    urlFor: (name) => visit.shotsUrl(name),
    describe: describeShots,
  });
}

/** To one class, or with null to the negatives. */
export function addPhotos(visit, found, name) {
  collectPhotos(visit, found, {
    title: `Add photos to ${destination(name)}`,
    action: "Enrol",
    urlFor: () => visit.shotsUrl(name),
    describe: describeShots,
  });
}

function describeShots(answers) {
  const shots = answers.flatMap((answer) => answer.shots);
  return addedMessage(shots, answers[0].class?.name ?? null);
}

/**
 * Posts files a few at a time, until `signal` aborts. A file that the server refuses costs only itself.
 *
 * Gives the `answers`, the `problems`, and the files that are `left`.
 */
async function postPhotos(url, files, signal, onProgress) {
  const answers = [];
  const problems = [];
  const left = new Set(files);
  const batches = [];
  for (let at = 0; at < files.length; at += BATCH) batches.push(files.slice(at, at + BATCH));

  while (batches.length && !signal.aborted) {
    const stored = files.length - left.size;
    onProgress(`Sent ${stored} of ${count(files.length, "photo")}`, stored / files.length);
    const batch = batches.shift();
    try {
      answers.push(await send("POST", url, asForm(batch)));
      for (const file of batch) left.delete(file);
    } catch (error) {
      const isAboutFiles = error.status === 413 || error.status === 422;
      if (isAboutFiles && batch.length > 1) {
        batches.unshift(...batch.map((file) => [file])); // A post is all or nothing, so each is tried alone.
        continue;
      }
      problems.push(error.message.replace(" Nothing was stored.", ""));
      if (!isAboutFiles) break;
    }
  }
  return { answers, problems: [...new Set(problems)], left: [...left] };
}

/**
 * A dialog that collects photos, and posts them to `urlFor(name)`, where the name is what is typed in `nameField`.
 *
 * `describe` turns the answers into a sentence. With `importAs`, a catalogue is handed on to an import of that kind.
 */
export function collectPhotos(visit, found, { title, action, importAs, nameField, urlFor, describe }) {
  if (importAs && isCatalogue(found)) return importCatalogue(visit, found, { as: importAs });
  const strip = h(".strip");
  const tally = h("span.muted");
  const refused = h(".problem");
  const bar = progress();
  const previews = new WeakMap();
  let files = [];

  function preview(file) {
    if (!previews.has(file)) {
      const url = URL.createObjectURL(file);
      asking.signal.addEventListener("abort", () => URL.revokeObjectURL(url));
      previews.set(file, thumbnail(url, file.name));
    }
    return previews.get(file);
  }

  function setFiles(chosen) {
    files = chosen;
    fill(strip, files.slice(0, PREVIEWS).map(preview));
    fill(tally, count(files.length, "photo"));
    fill(refused);
    showField(group, files.length > 0);
  }

  function importInstead(more, classFrom) {
    asking.close();
    const chosen = files.map((file) => ({ file, path: file.name }));
    importCatalogue(visit, [...chosen, ...more], { as: importAs, class_from: classFrom });
  }

  function add(more) {
    if (bar.isRunning()) return toast("Wait until these photos have been sent.", { error: true });
    if (importAs && isCatalogue(more)) return importInstead(more);
    setFiles([...files, ...photosAmong(more)]);
    if (files.length) group.querySelector("input")?.focus();
  }

  async function submit(values) {
    if (!files.length) throw new Error("Add at least one photo first.");
    const posting = () => postPhotos(urlFor(values.name?.trim()), files, asking.signal, bar.update);
    const { answers, problems, left } = await bar.during(posting);
    const tokens = answers.map((answer) => answer.undo);
    if (asking.signal.aborted) {
      await undo(visit, tokens);
      return toast("Cancelled. Those photos were not added.");
    }
    if (answers.length) offerUndo(visit, describe(answers), tokens);
    if (!left.length) return;
    const stored = files.length - left.length;
    setFiles(left);
    fill(refused, bullets(problems));
    throw new Error(`${count(stored, "photo")} stored, and ${left.length} not. The reasons are above.`);
  }

  const zone = h(
    ".dropzone",
    h("p", "Drop or paste photos here. Five or more, from different angles, work best."),
    importAs && h("small", "For many classes at once, give a folder of folders, or photos and a table of labels."),
    h(
      ".actions",
      button("Choose photos", () => choose({ multiple: true, accept: PHOTOS }, add), { icon: "photo" }),
      button("Choose a folder", () => choose({ webkitdirectory: true }, add), { icon: "folder" }),
      button("Use the camera", () => takePhotos(visit, add, { many: true }), { icon: "camera" }),
    ),
  );
  const byFilename = button("Name a class after each file instead", () => importInstead([], "filename"), {
    kind: "chip quiet",
  });
  const group = h(
    ".group",
    nameField,
    h(
      ".actions",
      strip,
      tally,
      iconButton("trash", "Leave these photos out", () => setFiles([])),
    ),
    importAs && h(".actions", byFilename),
    refused,
  );
  const options = { action, submit, cancellable: true, wide: true };
  const asking = dialog(visit, title, [zone, group, bar.element], options);
  receiveFiles(asking.signal, add);
  add(found);
}
