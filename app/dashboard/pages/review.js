import { get, projectUrl, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { addedMessage } from "../lib/enrol.js";
import { percent, when } from "../lib/format.js";
import { destination, labelButtons } from "../lib/labels.js";
import { isAdmin } from "../lib/session.js";
import { button, confirm, empty, heading, paged, poll, thumbnail, toast } from "../lib/ui.js";

export async function reviewPage(signal) {
  let waiting = false;
  const queue = await paged(signal, projectUrl("/review"), 24, async (items) => {
    const { review } = await get(projectUrl());
    waiting = review && !items.length;
    const turn = () => send("PATCH", projectUrl(), { review: !review });
    const toggle =
      isAdmin() && button(review ? "Turn review off" : "Turn review on", turn, { kind: !review && "primary" });
    const idle = review
      ? empty(
          "review",
          "Nothing to review",
          "Photos that your programs send to /predict appear here when geoshot is unsure of them.",
        )
      : empty(
          "review",
          "Review is off",
          "No photo sent for prediction is stored. An admin can turn review on to keep the uncertain ones.",
        );
    return [
      heading("Review", "The least certain predictions. Each one that you label becomes a shot.", toggle),
      items.length ? h(".gallery.reviews", items.map(tile)) : idle,
    ];
  });
  // Only while it is empty, or photos would move from under the pointer.
  poll(
    signal,
    () => 3000,
    () => waiting && queue.redraw(),
  );
  return queue;
}

function tile({ id, filename, label, confidence, top, created_at }) {
  const url = projectUrl(`/review/${id}`);
  const assign = async (name) =>
    toast(addedMessage((await send("POST", url, { class: name })).shots, destination(name)));
  const dismiss = () =>
    confirm("Discard this photo?", "It is removed, and nothing is learned from it.", "Discard", () =>
      send("DELETE", url),
    );
  return h(
    "article.tile",
    thumbnail(`${url}/image?size=512`, filename),
    h(
      ".caption.row",
      h(
        ".name",
        label === null ? "Unknown" : `${label} · ${percent(confidence)}`,
        h("br"),
        h("small", when(created_at)),
      ),
      isAdmin() && button("", dismiss, { kind: "quiet", icon: "trash", label: `Discard ${filename}` }),
    ),
    h(
      ".caption",
      labelButtons(
        top.slice(0, 3).map((candidate) => candidate.label),
        assign,
      ),
    ),
  );
}
