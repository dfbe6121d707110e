// Held shots: stored and listed, but not predicted from.

import { get, send } from "../../lib/api.js";
import { confirm } from "../../lib/dialogs.js";
import { h } from "../../lib/dom.js";
import { count } from "../../lib/format.js";
import { live, paged } from "../../lib/live.js";
import { isAdmin } from "../../lib/session.js";
import { button, empty, heading, notice, toast } from "../../lib/ui.js";
import { shotTile } from "./shots.js";

const PAGE = 60;

export async function heldPage(visit) {
  const tile = (shot) => shotTile(visit, shot, { withClass: true });
  const draw = (items, total) =>
    total ? h(".gallery", items.map(tile)) : empty("photo", "No shot is held", "All of your shots are in use.");
  const [actions, gallery] = await Promise.all([
    heldNotice(visit, { withLink: false }),
    paged(visit, visit.url("/shots"), PAGE, draw, { held: true }),
  ]);
  return [
    h("a.back", { href: visit.link("classes") }, "← All classes"),
    heading(
      "Held shots",
      "A shot is held after a rollback, when it made a version worse, or until an admin approves it.",
    ),
    actions,
    gallery,
  ];
}

/** For the top of a page. It shows only while the project has held shots. */
export function heldNotice(visit, { withLink = true } = {}) {
  const draw = ({ held_shots: held, publish }) => {
    if (!held) return null;
    const isManual = publish === "manual";
    const how = isManual
      ? "They are used once an admin activates a version that has them."
      : "Only an admin can release them.";
    return notice(
      [h("strong", `${count(held, "shot")} held.`), " Held shots are stored, but not used for predictions. ", how],
      withLink && h("a.button", { href: visit.link("held") }, "See them"),
      isManual && h("a.button", { href: visit.link("quality") }, "Compare versions"),
      isAdmin() && button("Release", () => release(visit, isManual), { label: "Release the held shots" }),
      isAdmin() && button("Drop", () => drop(visit), { kind: "danger", label: "Drop the held shots" }),
    );
  };
  return live(visit, () => get(visit.url()), draw);
}

async function release(visit, isManual) {
  await send("POST", visit.url("/jobs"));
  toast(
    isManual
      ? "A version is being trained on them. Activate it when it is ready."
      : "Released. They are being trained on.",
  );
}

function drop(visit) {
  const consequence = async () => {
    const { held_shots: held } = await get(visit.url());
    return `${count(held, "held shot")} will be removed for good, with any class that has no other shots.`;
  };
  return confirm(visit, "Drop the held shots?", consequence, "Drop", async () => {
    await send("DELETE", visit.url("/held"));
    toast("Dropped the held shots.");
  });
}
