// Shots whose files are lost or changed.

import { get } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { count, some } from "../../lib/format.js";
import { live, paged } from "../../lib/live.js";
import { empty, heading, notice } from "../../lib/ui.js";
import { shotTile } from "./shots.js";

const PAGE = 60;
const NAMED = 3;
const ADVICE = "They are left out of training. Add the same photos to their classes again, or delete the shots.";

export async function damagedPage(visit) {
  const tile = (shot) => shotTile(visit, shot, { withClass: true });
  const draw = (items, total) =>
    total ? h(".gallery", items.map(tile)) : empty("photo", "No damage is known", "Each job checks what it reads.");
  return [
    h("a.back", { href: visit.link("classes") }, "← All classes"),
    heading("Damaged shots", ADVICE),
    await paged(visit, visit.url("/shots"), PAGE, draw, { damaged: true }),
  ];
}

/** For the top of a page. It shows only while the project has damaged shots. */
export function damagedNotice(visit) {
  const draw = ({ items, total }) => {
    if (!total) return null;
    const names = items.map((shot) => `${shot.filename} (${shot.class ?? "negative"})`);
    return notice(
      [h("strong", `${count(total, "shot")} damaged:`), ` ${some(names, NAMED, total)}. ${ADVICE}`],
      h("a.button", { href: visit.link("damaged") }, "See them"),
    );
  };
  return live(visit, () => get(visit.url("/shots"), { damaged: true, limit: NAMED }), draw);
}
