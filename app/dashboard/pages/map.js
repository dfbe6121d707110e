import { get, projectUrl, shotImage } from "../lib/api.js";
import { colour, swatch } from "../lib/charts.js";
import { fill, h } from "../lib/dom.js";
import { link } from "../lib/session.js";
import { card, empty, heading, live, segments, thumbnail } from "../lib/ui.js";

const MOST_CAPTIONS = 20;
const STAGES = [
  ["before", "Before fine-tuning"],
  ["after", "After fine-tuning"],
];

export async function mapPage(signal) {
  const view = { stage: "after" };
  const map = await live(signal, async () => draw(await get(projectUrl("/map")), view));
  return [
    heading("Map", "Photos that look alike to geoshot lie close together. A good class is one tight cluster."),
    map,
  ];
}

function draw(map, view) {
  const names = [...new Set(map.after.filter(({ kind }) => kind === "shot").map(({ label }) => label))].sort();
  if (!names.length) {
    const add = h("a.button.primary", { href: link("classes") }, "Go to classes");
    return empty("map", "Nothing to map yet", "Your shots appear here once a class has been trained.", add);
  }
  const tip = h(".tip", { hidden: true });
  // A finger leaves as soon as it has tapped.
  const onpointerleave = ({ pointerType }) => (tip.hidden = pointerType !== "touch");
  const captions = names.length > MOST_CAPTIONS ? [] : names.map((name) => h("small.cluster", name));
  const dots = map.after.map(({ kind, label, shot }, at) => {
    const onpointerenter = () => {
      const { x, y } = map[view.stage][at];
      fill(tip, shot && thumbnail(shotImage(shot)), h("span", label), !shot && h("small", "Base class"));
      Object.assign(tip.style, position({ x, y }), {
        translate: `${x > 0.5 ? "-108%" : "8%"} ${y > 0.5 ? "-108%" : "8%"}`,
      });
      tip.hidden = false;
    };
    const style = kind === "shot" ? { background: colour(names.indexOf(label)) } : {};
    return h(".dot", { class: kind, style, onpointerenter, onpointerleave });
  });
  // The same dots move between the stages, so that the eye can follow them.
  function place(stage) {
    view.stage = stage;
    tip.hidden = true;
    map[stage].forEach((point, at) => Object.assign(dots[at].style, position(point)));
    captions.forEach((caption, at) => {
      const shots = map[stage].filter(({ kind, label }) => kind === "shot" && label === names[at]);
      const [x, y] = ["x", "y"].map((axis) => median(shots.map((shot) => shot[axis])));
      Object.assign(caption.style, position({ x, y }), { translate: `${-100 * x}% ${y > 0.9 ? "-36px" : "16px"}` });
    });
  }
  const single = (name) =>
    dots.forEach((dot, at) => dot.classList.toggle("faded", name !== null && map.after[at].label !== name));
  const entry = (name, index) => {
    const [enter, leave] = [() => single(name), () => single(null)];
    const attributes = {
      href: link("class", name),
      onpointerenter: enter,
      onfocus: enter,
      onpointerleave: leave,
      onblur: leave,
    };
    return h("a", attributes, swatch(index), h("span.name", name));
  };
  place(view.stage);
  const base = map.after.some(({ kind }) => kind === "base") && h("small", h("span.swatch.base"), "Base classes");
  return card(
    null,
    h(".actions", segments("Stage", STAGES, view.stage, place)),
    h(
      ".map",
      h(".plot", { role: "img", "aria-label": "Map of shots and base classes" }, captions, dots, tip),
      h(".map-key", base, names.map(entry)),
    ),
  );
}

const median = (values) => values.sort((a, b) => a - b)[values.length >> 1];
const position = ({ x, y }) => ({ left: `${4 + 92 * x}%`, top: `${4 + 92 * y}%` });
