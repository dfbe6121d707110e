// One shot, wherever it is shown: its tile, a closer look, and moving or deleting it.

import { get, send } from "../../lib/api.js";
import { confirm, dialog } from "../../lib/dialogs.js";
import { h } from "../../lib/dom.js";
import { quoted, when } from "../../lib/format.js";
import { destination, labelButtons, offerUndo } from "../../lib/labels.js";
import { isAdmin } from "../../lib/session.js";
import { badge, button, iconButton, pictureButton, toast } from "../../lib/ui.js";

export function shotTile(visit, shot, { withClass = false } = {}) {
  const marks = [
    shot.damaged && badge("Damaged", "bad"),
    shot.held && badge("Held", "warn"),
    shot.looks_like !== null && badge(`Looks like ${shot.looks_like}`, "warn"),
  ];
  const caption = withClass ? `${shot.class ?? "Negative"} · ${shot.filename}` : shot.filename;
  return h(
    ".tile",
    { "data-key": shot.id },
    pictureButton(visit.imageUrl("shots", shot.id), `View ${shot.filename}`, () => view(visit, shot), marks),
    h(
      ".caption.row",
      h("small.name", { title: caption }, caption),
      isAdmin() && iconButton("move", `Move ${shot.filename}`, () => move(visit, shot)),
      isAdmin() && iconButton("trash", `Delete ${shot.filename}`, () => remove(visit, shot)),
    ),
  );
}

export async function openShot(visit, id) {
  view(visit, await get(visit.url(`/shots/${id}`)));
}

function view(visit, shot) {
  const closeAnd = (action) => () => {
    viewing.close();
    return action(visit, shot);
  };
  const picture = shot.damaged
    ? h(
        "p.problem",
        "Its file is damaged, so it is left out of training. Add the same photo again to mend it, or delete it.",
      )
    : h("img.large", { src: visit.imageUrl("shots", shot.id, 1024), alt: "" });
  const owner = h("a", { href: visit.classLink(shot.class) }, shot.class ?? "Negatives");
  const changes =
    isAdmin() && h(".actions", button("Move", closeAnd(move)), button("Delete", closeAnd(remove), { kind: "danger" }));
  const about = h(".actions.spread", h("p", owner, h("small", ` · added ${when(shot.created_at)}`)), changes);
  const viewing = dialog(visit, shot.filename, [picture, about], { wide: true });
}

function move(visit, shot) {
  const assign = async (name) => {
    const { undo } = await send("PATCH", visit.url(`/shots/${shot.id}`), { class: name });
    asking.close();
    offerUndo(visit, `Moved the shot to ${destination(name)}.`, [undo]);
  };
  const candidates = shot.looks_like === null ? [] : [shot.looks_like];
  const asking = dialog(visit, "Move this shot to", labelButtons(visit, candidates, assign));
}

function remove(visit, shot) {
  return confirm(
    visit,
    "Delete this shot?",
    `${quoted(shot.filename)} will be removed for good.`,
    "Delete shot",
    async () => {
      await send("DELETE", visit.url(`/shots/${shot.id}`));
      toast("Deleted the shot.");
    },
  );
}
