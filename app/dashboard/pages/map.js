import { get } from "../lib/api.js";
import { colour, swatch } from "../lib/charts.js";
import { fill, h } from "../lib/dom.js";
import { count, number, quoted, searchable } from "../lib/format.js";
import { live, whenReady } from "../lib/live.js";
import { card, empty, heading, report, searchBox, segments, thumbnail } from "../lib/ui.js";
import { openShot } from "./classes/shots.js";

const MOST_CAPTIONS = 20;
const TYPING_PAUSE_MS = 400;
const STAGES = [
  ["before", "Before fine-tuning"],
  ["after", "After fine-tuning"],
];

export function mapPage(visit) {
  const view = { stage: "after", search: "" };
  let plot = null;
  let wanted = ""; // The server puts the classes that match it into its sample first.
  let typing;

  function setStage(stage) {
    view.stage = stage;
    plot?.update();
  }

  function search(text) {
    view.search = text;
    plot?.update();
    clearTimeout(typing);
    if (!plot?.lacksClasses) return;
    typing = setTimeout(async () => {
      wanted = text;
      (await drawn).reload();
    }, TYPING_PAUSE_MS);
  }

  function draw(map) {
    plot = map.after.some(isShot) ? drawPlot(visit, map, view) : null;
    if (plot) return plot.element;
    const add = h("a.button.primary", { href: visit.link("classes") }, "Go to classes");
    return empty("map", "Nothing to map yet", "Your shots appear here once a class has been trained.", add);
  }

  async function load() {
    const [map, project] = await Promise.all([get(visit.url("/map"), { q: wanted }, visit.signal), get(visit.url())]);
    return { ...map, untrained: project.classes - map.classes };
  }

  const drawn = live(visit, load, draw);
  return [
    heading("Map", "Photos that look alike to geoshot lie close together. A good class is one tight cluster."),
    h(".toolbar.wraps", searchBox("Search the map", search), segments("Stage", STAGES, view.stage, setStage)),
    whenReady(drawn, "Laying out the shots…"),
  ];
}

const isShot = ({ kind }) => kind === "shot";
const median = (values) => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];
const position = ({ x, y }) => ({ left: `${4 + 92 * x}%`, top: `${4 + 92 * y}%` });

/** Its `update` follows `view`. The same dots move between the stages, so that the eye can follow them. */
function drawPlot(visit, map, view) {
  const shots = map.after.filter(isShot);
  const names = [...new Set(shots.map(({ label }) => label))].sort();
  const tip = h(".tip", { hidden: true });
  const found = h("small", { role: "status" });
  const matches = (name) => searchable(name).includes(searchable(view.search));

  function showTip(at) {
    const { x, y, label, shot } = map[view.stage][at];
    fill(tip, shot && thumbnail(visit.imageUrl("shots", shot)), h("span", label), !shot && h("small", "Base class"));
    Object.assign(tip.style, position({ x, y }));
    tip.style.translate = `${x > 0.5 ? "-108%" : "8%"} ${y > 0.5 ? "-108%" : "8%"}`;
    tip.hidden = false;
  }

  function dot(point, at) {
    return h(".dot", {
      class: point.kind,
      style: isShot(point) ? { background: colour(names.indexOf(point.label)) } : {},
      onpointerenter: () => showTip(at),
      onpointerleave: ({ pointerType }) => (tip.hidden = pointerType !== "touch"), // A finger leaves as it taps.
      onclick: ({ detail }) => point.shot && detail < 2 && openShot(visit, point.shot).catch(report),
    });
  }

  function highlight(isChosen) {
    dots.forEach((element, at) => element.classList.toggle("faded", !isChosen(map.after[at].label)));
  }

  function entry(name, index) {
    const enter = () => highlight((label) => label === name);
    const leave = () => highlight(matches);
    const events = { onpointerenter: enter, onfocus: enter, onpointerleave: leave, onblur: leave };
    return h("a", { href: visit.classLink(name), title: name, ...events }, swatch(index), h("span.name", name));
  }

  function placeCaption(caption, name) {
    const points = map[view.stage].filter((point) => isShot(point) && point.label === name);
    const x = median(points.map((point) => point.x));
    const y = median(points.map((point) => point.y));
    Object.assign(caption.style, position({ x, y }));
    caption.style.translate = `${-100 * x}% ${y > 0.9 ? "-36px" : "16px"}`;
  }

  function update() {
    const matching = names.filter(matches);
    tip.hidden = true;
    map[view.stage].forEach((point, at) => Object.assign(dots[at].style, position(point)));
    highlight(matches);
    names.forEach((name, at) => {
      entries[at].hidden = !matches(name);
      captions[at].hidden = !matches(name) || matching.length > MOST_CAPTIONS;
      if (!captions[at].hidden) placeCaption(captions[at], name);
    });
    fill(found, !matching.length && `None of your classes here has ${quoted(view.search)} in its name.`);
  }

  const dots = map.after.map(dot);
  const captions = names.map((name) => h("small.cluster", name));
  const entries = names.map(entry);
  const lacksClasses = names.length < map.classes;
  const baseEntry = shots.length < map.after.length && h("small", h("span.swatch.base"), "Base classes");
  const ofClasses = lacksClasses
    ? `${number(names.length)} of ${count(map.classes, "class")}. Search to see another.`
    : "every class.";
  const sample =
    shots.length < map.shots &&
    h("p.muted", `This shows ${number(shots.length)} of ${count(map.shots, "shot")}, from ${ofClasses}`);
  const untrained =
    map.untrained > 0 &&
    h("p.muted", `It lacks ${count(map.untrained, "class")} that the serving version has not been trained on.`);
  const picture = h(".plot", { role: "img", "aria-label": "Map of shots and base classes" }, captions, dots, tip);
  update();
  return {
    element: card(null, sample, untrained, h(".map", picture, h(".map-key", baseEntry, entries, found))),
    update,
    lacksClasses,
  };
}
