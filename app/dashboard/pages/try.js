import { asForm, get, projectUrl, read, send, shotImage, shotsUrl } from "../lib/api.js";
import { takePhotos } from "../lib/camera.js";
import { bar, heatMap } from "../lib/charts.js";
import { clickEnded, fill, h, icon, refill } from "../lib/dom.js";
import { addedMessage, enrol } from "../lib/enrol.js";
import { choose, PHOTOS, receiveFiles } from "../lib/files.js";
import { count, percent } from "../lib/format.js";
import { destination, labelButtons } from "../lib/labels.js";
import { link, on } from "../lib/session.js";
import { badge, button, card, checkbox, heading, live, thumbnail } from "../lib/ui.js";

const shotsLink = (name) => (name === null ? link("negatives") : link("class", name));

export async function tryPage(signal) {
  const [stage, details, nearest] = [h(".card.stack"), h(".stack", { "aria-live": "polite" }), h("div")];
  let photo = null;
  let latest = 0;
  let showHeat = true;

  const sources = () => [
    button("Choose a photo", () => choose({ accept: PHOTOS }, open), { kind: !photo && "primary", icon: "photo" }),
    button("Use the camera", () => takePhotos(open), { icon: "camera" }),
  ];

  function open([found]) {
    if (photo) URL.revokeObjectURL(photo.image.src);
    const image = h("img", { src: URL.createObjectURL(found.file), alt: "The photo being classified" });
    photo = { file: found.file, image, frame: h(".photo", image) };
    const onchange = ({ target }) => photo.frame.classList.toggle("plain", !(showHeat = target.checked));
    photo.frame.classList.toggle("plain", !showHeat);
    photo.toggle = checkbox("Show heat map", { checked: showHeat, onchange });
    refill(stage, h(".mount", photo.frame), h(".actions.spread", h(".actions", sources()), photo.toggle));
    fill(details, card(null, h("p.loading", "Looking…")));
    fill(nearest);
    explain();
  }

  async function explain() {
    const turn = ++latest;
    try {
      const { version, results } = await read("POST", projectUrl("/explain"), asForm([photo.file]));
      const shown = await photo.image.decode().then(
        () => true,
        () => false,
      );
      await clickEnded();
      if (turn !== latest) return;
      const [result] = results;
      // A browser cannot show some formats, such as HEIC. The server's picture has the heat map drawn in.
      fill(
        photo.frame,
        shown ? [photo.image, heatMap(result.heat_map)] : h("img", { src: result.overlay, alt: photo.image.alt }),
      );
      photo.toggle.hidden = !shown;
      refill(details, verdict(result, version), correction(result));
      refill(nearest, nearestShots(result.nearest));
    } catch (error) {
      if (turn === latest) fill(details, card("No answer", h("p.problem", error.message)));
    }
  }

  function correction({ top }) {
    const corrected = photo;
    const learned = () => h("p", corrected.note, " ", h("a", { href: shotsLink(corrected.name) }, "See the shots"));
    const assign = async (name) => {
      const { shots } = await send("POST", shotsUrl(name), asForm([corrected.file]));
      Object.assign(corrected, { name, note: addedMessage(shots, destination(name)) });
      refill(body, learned());
    };
    const hint = h("p.muted", "Wrong? Say what it is, and the photo becomes a shot.");
    const body = h(
      ".stack",
      corrected.note
        ? learned()
        : [
            hint,
            labelButtons(
              top.map(({ label }) => label),
              assign,
            ),
          ],
    );
    return card("Teach it", body);
  }

  receiveFiles(signal, open);
  on("change", () => photo && explain(), signal);
  signal.addEventListener("abort", () => photo && URL.revokeObjectURL(photo.image.src));
  fill(stage, h(".dropzone.tall", icon("upload"), h("h2", "Drop or paste a photo"), h(".actions", sources())));
  fill(details, await live(signal, async () => guide(await get(projectUrl()))));
  return [heading("Try it", "See what geoshot makes of a photo, and why."), h(".columns", stage, details), nearest];
}

function guide({ classes, base }) {
  const step = (done, title, text) => h("li", { class: done && "done" }, h("strong", title), h("p.muted", text));
  const known = base.classes
    ? `The base knows ${count(base.classes, "class")} already.`
    : "This project starts with none.";
  return card(
    classes ? "What next" : "Get started",
    h(
      "ol.steps",
      step(
        classes > 0,
        "Teach it a class",
        classes ? `You have added ${count(classes, "class")}.` : `Five photos are enough. ${known}`,
      ),
      step(false, "Try a photo it has not seen", "If the answer is wrong, one click corrects it."),
      step(false, "Call it from your program", [
        "Send photos to ",
        h("a", { href: "../docs" }, "POST /predict"),
        " with a key.",
      ]),
    ),
    h(
      ".actions",
      button("Add classes", () => enrol(), { kind: !classes && "primary", icon: "plus" }),
    ),
  );
}

function verdict({ label, confidence, top }, version) {
  const why = top.length ? "It is not close enough to any class." : "There is no class to choose from yet.";
  const score = ({ label: name, stream, probability, cosine }) =>
    h(
      "li",
      { title: `Cosine ${cosine.toFixed(3)}` },
      h("span.name", name),
      badge(stream, stream),
      h("span.number", percent(probability, 1)),
      bar(probability, stream),
    );
  return card(
    null,
    h(
      ".verdict",
      h("h2", { class: label === null && "muted" }, label ?? "Unknown"),
      h("p.muted", label === null ? why : `${percent(confidence)} confident · version ${version}`),
    ),
    h("ol.scores", { "aria-label": "Top scores" }, top.map(score)),
  );
}

function nearestShots(shots) {
  const tile = ({ id, class: name, cosine }) =>
    h(
      "a.tile",
      { href: shotsLink(name) },
      thumbnail(shotImage(id)),
      h(".caption", h("span.name", name ?? "Negative"), h("small", `Similarity ${cosine.toFixed(2)}`)),
    );
  return shots.length > 0 && h("section.stack", h("h2", "Nearest shots"), h(".gallery.nearest", shots.map(tile)));
}
