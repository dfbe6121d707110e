// Test photos: listing, adding, relabelling and deleting them.

import { get, send } from "../lib/api.js";
import { confirm, dialog } from "../lib/dialogs.js";
import { h } from "../lib/dom.js";
import { collectPhotos } from "../lib/enrol.js";
import { receiveFiles } from "../lib/files.js";
import { count, quoted } from "../lib/format.js";
import { classField } from "../lib/labels.js";
import { paged } from "../lib/live.js";
import { isAdmin } from "../lib/session.js";
import { badge, button, empty, heading, pictureButton, toast } from "../lib/ui.js";

const PAGE = 60;
const BLANK_LABEL = "Leave it empty for photos that should get no name.";

export async function testsPage(visit) {
  const tile = (photo) => testTile(visit, photo.id, photo);
  const draw = (items, total) =>
    total
      ? [h("small", count(total, "test photo")), h(".gallery", items.map(tile))]
      : empty("quality", "No test photos yet", "Drop photos or a folder of folders here.");
  receiveFiles(visit.signal, (found) => addTestPhotos(visit, found));
  return [
    h("a.back", { href: visit.link("quality") }, "← Quality"),
    heading("Test photos", "Each version is measured on them, and none is trained on them.", addTestsButton(visit)),
    await paged(visit, visit.url("/tests"), PAGE, draw),
  ];
}

export const addTestsButton = (visit, text = "Add test photos") =>
  button(text, () => addTestPhotos(visit), { kind: "primary", icon: "plus" });

export function addTestPhotos(visit, found = []) {
  collectPhotos(visit, found, {
    title: "Add test photos",
    action: "Add",
    importAs: "tests",
    nameField: classField(visit, "Label", { required: false, hint: BLANK_LABEL }),
    urlFor: (name) => (name ? visit.classUrl(name, "/tests") : visit.url("/tests")),
    describe(answers) {
      const added = answers.flatMap((answer) => answer.tests).filter((photo) => !photo.duplicate);
      return `Added ${count(added.length, "test photo")}.`;
    },
  });
}

/** With `photo`, the listed one, it also has a caption. */
export function testTile(visit, id, photo) {
  const open = async () => view(visit, await get(visit.url(`/tests/${id}`)));
  const marks = [photo?.damaged && badge("Damaged", "bad"), photo?.also_shot && badge("Also a shot", "warn")];
  const opener = pictureButton(
    visit.imageUrl("tests", id),
    `View ${photo?.filename ?? "this test photo"}`,
    open,
    marks,
  );
  const caption = photo && h(".caption", h("span.name", photo.label ?? "Not ours"), h("small.name", photo.filename));
  return h(".tile", { "data-key": id }, opener, caption);
}

function view(visit, photo) {
  const url = visit.url(`/tests/${photo.id}`);
  const picture = h("img.large", { src: visit.imageUrl("tests", photo.id, 1024), alt: "" });
  if (!isAdmin()) return dialog(visit, photo.filename, [picture, h("p", photo.label ?? "Not ours")], { wide: true });

  const remove = () => {
    viewing.close();
    return confirm(
      visit,
      "Delete this test photo?",
      `${quoted(photo.filename)} will be removed for good.`,
      "Delete",
      () => send("DELETE", url),
    );
  };
  const submit = async ({ name }) => {
    const label = name.trim() || null;
    if (label === photo.label) return;
    await send("PATCH", url, { class: label });
    toast("Changed the label.");
  };
  const label = classField(visit, "Label", { required: false, value: photo.label, hint: BLANK_LABEL });
  const body = [picture, label, h(".actions", button("Delete", remove, { kind: "danger" }))];
  const viewing = dialog(visit, photo.filename, body, { action: "Save", submit, wide: true });
}
