// Importing a catalogue. The server reads it, and a dry run shows what it would do before the user agrees.

import { get, upload, withQuery } from "./api.js";
import { dialog } from "./dialogs.js";
import { fill, h } from "./dom.js";
import { count, joined, number, quoted, some } from "./format.js";
import { isAdmin } from "./session.js";
import { bullets, checkbox, field, notice, progress, select, showField, table, toast } from "./ui.js";
import { zip } from "./zip.js";

const LISTED_CLASSES = 200;
const COMMIT_MS = 1500;
const CLASS_FROM = new Map([
  ["top", "The outermost folder"],
  ["parent", "The folder that holds the photo"],
  ["filename", "The file's name"],
  ["table", "The table"],
]);
const ENCODINGS = [
  ["", "Unicode (UTF-8)"],
  ["cp1252", "Western European (Windows, Excel)"],
  ["cp850", "Western European (a zip from Windows)"],
  ["cp1250", "Central European"],
  ["cp1251", "Cyrillic (Windows, Excel)"],
  ["cp866", "Cyrillic (a zip from Windows)"],
  ["cp1253", "Greek"],
  ["cp1254", "Turkish"],
  ["cp1255", "Hebrew"],
  ["cp1256", "Arabic"],
  ["gbk", "Simplified Chinese"],
  ["cp950", "Traditional Chinese"],
  ["cp932", "Japanese"],
  ["cp949", "Korean"],
  ["utf-16", "Unicode (UTF-16)"],
];
// What to do about a refusal that names one of the API's options.
const ADVICE = {
  class_from: "Choose below where the class names come from.",
  class_column: "Type below the heading of the column that holds the class names.",
  encoding: "Choose below the encoding of the computer that made these files.",
};

/** `found` is one zip, or the files of a catalogue. `given` are options of POST /import, such as `as`. */
export function importCatalogue(visit, found, given = {}) {
  const isZip = found.length === 1 && /\.zip$/i.test(found[0].path);
  const noun = given.as === "tests" ? "test photo" : "shot";
  const bar = progress();
  const plan = h(".stack", { "aria-live": "polite" });
  let packed;
  let isCommitting = false;
  let previewing = new AbortController();
  let agreed = null; // The options whose preview is shown. Nothing else is ever sent.

  function showImporting(line) {
    if (line.total) bar.update(`Reading photo ${line.done} of ${line.total}`, line.done / line.total);
    if (!line.committing) return;
    isCommitting = true;
    asking.tooLateToCancel();
  }

  async function post(query, signal, onLine) {
    packed ??= isZip ? found[0].file : zip(found, asking.signal, bar.update);
    const url = withQuery(visit.url("/import"), query);
    return upload("POST", url, [await packed], { signal, onProgress: bar.update, onLine });
  }

  function agreeTo(query) {
    agreed = query;
    asking.querySelector("[type=submit]").disabled = agreed === null;
  }

  async function preview() {
    previewing.abort();
    previewing = new AbortController();
    const signal = AbortSignal.any([asking.signal, previewing.signal]);
    const query = { as: given.as, ...Object.fromEntries(new FormData(asking.querySelector("form"))) };
    agreeTo(null);
    fill(plan);
    try {
      const result = await bar.during(() => post({ ...query, dry_run: true }, signal));
      signal.throwIfAborted();
      fill(plan, describePlan(result, noun));
      agreeTo({ ...query, force: result.needs_force || null });
    } catch (error) {
      if (!signal.aborted) showRefusal(error);
    }
  }

  function showRefusal(error) {
    const named = Object.keys(ADVICE).filter((option) => error.status === 422 && error.message.includes(option));
    for (const option of named) showField(fields[option], true);
    const advice = named.map((option) => h("p", h("strong", ADVICE[option])));
    fill(plan, h("p.problem", error.message), advice);
  }

  async function submit() {
    options.disabled = true;
    isCommitting = false;
    const cut = new AbortController();
    asking.signal.addEventListener("abort", () => isCommitting || cut.abort());
    let before;
    try {
      before = await sizeOf(visit);
      const result = await bar.during(() => post(agreed, cut.signal, showImporting));
      toast(summary(result, noun));
    } catch (error) {
      if (error.name !== "AbortError") throw error;
      await tellIfCancelled(visit, before);
    } finally {
      options.disabled = false;
    }
  }

  const fields = {
    class_from: field(
      "Class names come from",
      select({ name: "class_from" }, [["", "Whichever fits"], ...CLASS_FROM], given.class_from),
    ),
    class_column: field("Column of class names", h("input", { name: "class_column", autocomplete: "off" })),
    encoding: field("Encoding of names and tables", select({ name: "encoding" }, ENCODINGS)),
  };
  showField(fields.class_column, false);
  showField(fields.encoding, false);
  const mirror =
    isAdmin() &&
    checkbox("Also remove what earlier imports added and this one lacks", { name: "mirror", value: "true" });
  const options = h("fieldset.stack", { onchange: preview }, Object.values(fields), mirror);

  const what = isZip ? quoted(found[0].path) : count(found.length, "file");
  const title = given.as === "tests" ? `Import ${what} as test photos` : `Import ${what}`;
  const asking = dialog(visit, title, [plan, bar.element, options], {
    action: "Import",
    submit,
    cancellable: true,
    wide: true,
  });
  preview();
}

async function sizeOf(visit) {
  const { classes, shots, tests } = await get(visit.url());
  return [classes, shots, tests].join();
}

/** The server stops when the connection is cut, but on a slow network it may have ended before it noticed. */
async function tellIfCancelled(visit, sizeBefore) {
  await new Promise((resolve) => setTimeout(resolve, COMMIT_MS));
  if ((await sizeOf(visit)) === sizeBefore) toast("Cancelled. Nothing was imported.");
  else toast("The import may have ended before Cancel reached the server. Check your classes.", { error: true });
}

const photosIn = (change) => change.shots + change.tests;

function describePlan(
  {
    contents,
    added,
    removed,
    duplicates,
    notes,
    metadata_changed: changed,
    class_from: classFrom,
    needs_force: isDrastic,
  },
  noun,
) {
  const additions = [
    added.classes.length && count(added.classes.length, "class"),
    added.shots && count(added.shots, "shot"),
    added.tests && count(added.tests, "test photo"),
  ];
  const lead = joined([
    additions.some(Boolean) ? `This will add ${joined(additions, " and ")}.` : "This will add nothing.",
    duplicates && `${count(duplicates, "photo")} of it ${duplicates === 1 ? "is" : "are"} here already.`,
    changed.length && `It sets the metadata of ${some(changed, 3)}.`,
  ]);
  const removals =
    (photosIn(removed) > 0 || removed.classes.length > 0) &&
    notice([
      h(
        "p",
        h(
          "strong",
          `It will remove ${count(photosIn(removed), "photo")} and ${count(removed.classes.length, "class")} for good.`,
        ),
      ),
      isDrastic && h("p", "That is more than half of the catalogue. Check that this is the right one."),
      bullets([...removed.classes.map((name) => `The class ${quoted(name)}`), ...removed.files]),
    ]);
  const unlabelled = noun === "shot" ? "(negatives)" : "(not ours)";
  const rows = contents
    .slice(0, LISTED_CLASSES)
    .map((item) => [item.class ?? unlabelled, number(item.photos), number(item.new)]);
  return [
    h("p", h("strong", lead)),
    removals,
    notes.length > 0 && notice(bullets(notes)),
    h(".matrix.scrolls", { tabindex: 0 }, table("What is in it", ["Class", "Photos", "New"], rows)),
    contents.length > LISTED_CLASSES && h("small", `And ${count(contents.length - LISTED_CLASSES, "more class")}.`),
    CLASS_FROM.has(classFrom) && h("small", `Class names are taken from ${CLASS_FROM.get(classFrom).toLowerCase()}.`),
  ];
}

function summary({ added, removed, classes, duplicates }, noun) {
  return joined([
    `Imported ${count(photosIn(added), noun)} in ${count(classes, "class")}.`,
    duplicates && `${number(duplicates)} had been added before.`,
    photosIn(removed) && `Removed ${count(photosIn(removed), "photo")}.`,
  ]);
}
