// How a version does on the test photos, and the cap on its error rate.

import { get, send } from "../lib/api.js";
import { lineChart } from "../lib/charts.js";
import { h } from "../lib/dom.js";
import { addPhotos } from "../lib/enrol.js";
import { receiveFiles } from "../lib/files.js";
import { count, number, percent, quoted } from "../lib/format.js";
import { live, liveForm, whenReady } from "../lib/live.js";
import { isAdmin } from "../lib/session.js";
import { button, card, editForm, empty, field, figure, heading, notice, table, toast } from "../lib/ui.js";
import { heldNotice } from "./classes/held.js";
import { addTestPhotos, addTestsButton, testTile } from "./tests.js";
import { activateButton, versionBadge } from "./training.js";

const WORST_CLASSES = 10;
const MOST_CONFUSIONS = 12;
const PHOTOS_A_CONFUSION = 12;
const COMPARED_VERSIONS = 4;
const CHART_STEPS = 40;

/** `named` is the number of a version, or undefined for the one that serves. */
export async function qualityPage(visit, named) {
  const chosen = named === undefined ? undefined : Number(named);
  const cap =
    isAdmin() &&
    (await liveForm(
      visit,
      () => get(visit.url()),
      (project, onSaved) => capForm(visit, project, onSaved),
    ));

  async function load() {
    const project = await get(visit.url());
    return { project, report: await reportOf(visit, chosen ?? project.version) };
  }

  function draw({ project, report }) {
    if (!report.photos) return noTests(visit);
    const isOther = report.version !== project.version;
    const toServing = h("a.button", { href: visit.link("quality") }, `See version ${project.version}`);
    return [
      isOther && notice(`This is the report of version ${report.version}, which is not serving.`, toServing),
      headline(report),
      report.notes.length > 0 && notice(report.notes.map((note) => h("p", note.replaceAll("`", "")))),
      h(
        ".columns.even",
        card("Wrong against missed", tradeChart(report), cap),
        card("Worst classes", worstClasses(visit, report)),
      ),
      mistakes(visit, report),
    ];
  }

  receiveFiles(visit.signal, (found) => addTestPhotos(visit, found));
  const measuring = "Measuring the test photos. The first time, this takes about as long as predicting them.";
  return [
    heading(
      "Quality",
      "Measured on your test photos, which are never trained on.",
      h("a.button", { href: visit.link("tests") }, "Test photos"),
      addTestsButton(visit),
    ),
    await heldNotice(visit),
    whenReady(live(visit, load, draw), measuring),
    whenReady(
      live(
        visit,
        () => comparedReports(visit),
        (compared) => sideBySide(visit, compared),
      ),
    ),
  ];
}

async function reportOf(visit, version) {
  while (true) {
    const report = await get(visit.url(`/versions/${version}/report`), { wait: true }, visit.signal);
    if (report?.photos !== undefined) return report;
  }
}

/** Newest first: the latest versions, and always the one that serves. */
async function comparedReports(visit) {
  const { tests } = await get(visit.url());
  if (!tests) return [];
  const { items } = await get(visit.url("/versions"));
  const usable = items.filter(
    (version) => !version.pruned && !version.damaged && (version.number > 0 || version.active),
  );
  const compared = [];
  for (const version of usable.filter(({ active }, at) => active || at < COMPARED_VERSIONS)) {
    compared.push({ version, report: await reportOf(visit, version.number) });
  }
  return compared;
}

function noTests(visit) {
  const advice =
    "Add a few photos of each class that are not among its shots, and some of things that should get no name. Review can make test photos too.";
  return empty(
    "quality",
    "No test photos yet, so accuracy is unknown",
    advice,
    addTestsButton(visit, "Add the first test photos"),
  );
}

function headline({ photos, right, wrong, missed, named, error_rate: errorRate, max_error: cap, promised }) {
  const capped = cap === null ? "No cap is set" : `Capped at ${percent(cap, 1)}${promised ? "" : ", not promised"}`;
  return h(
    ".figures",
    figure("Right", percent(right / photos, 1), `${number(right)} of ${count(photos, "test photo")}`),
    figure("Wrong", percent(wrong / photos, 1), `${number(wrong)} got a wrong name`),
    figure("Missed", percent(missed / photos, 1), `${number(missed)} of a known class got no name`),
    figure("Error rate", percent(errorRate, 1), `Of ${count(named, "name")} given. ${capped}`),
  );
}

function tradeChart({ thresholds, threshold, photos }) {
  const nearest = (target) =>
    thresholds.reduce((best, row) =>
      Math.abs(row.threshold - target) < Math.abs(best.threshold - target) ? row : best,
    );
  const rows = Array.from({ length: CHART_STEPS + 1 }, (_, step) => nearest(step / CHART_STEPS));
  const series = [
    { name: "Missed", values: rows.map((row) => row.missed / photos) },
    { name: "Wrong", values: rows.map((row) => row.wrong / photos) },
  ];
  const axes = { from: "Threshold 0", to: "1", high: 1, format: percent, mark: threshold };
  return [
    h(
      "small",
      `A higher threshold gives fewer wrong names, and misses more. The dashed line is the one in use, ${threshold.toFixed(2)}.`,
    ),
    lineChart("Wrong and missed by threshold", series, axes),
  ];
}

function capForm(visit, project, onSaved) {
  const shown = project.max_error === null ? null : Number((100 * project.max_error).toPrecision(10));
  const input = h("input", {
    name: "cap",
    type: "number",
    min: 0.01,
    max: 99,
    step: "any",
    placeholder: "No cap",
    value: shown,
  });
  const save = async (changes) => {
    onSaved(await send("PATCH", visit.url(), changes));
    toast("Saved. The threshold follows from the cap.");
  };
  const hint = "The share of given names that may be wrong. Each version then gets the threshold that keeps to it.";
  const overruled =
    project.threshold !== null &&
    notice(
      `A fixed threshold of ${project.threshold} is set, and wins over a cap.`,
      button("Remove it", () => save({ threshold: null })),
    );
  const fields = [field("Highest error rate, in %", input, hint), overruled];
  return editForm(({ cap }) => save({ max_error: cap === null ? null : cap / 100 }), fields, "Set the cap");
}

const nameOf = (label) => (label === null ? "Not ours" : label);

function worstClasses(visit, { classes }) {
  const worst = classes.filter(({ wrong, missed }) => wrong + missed > 0);
  if (!worst.length) return h("p.muted", "Every test photo gets the right answer.");
  const row = ({ label, known, photos, wrong, missed }) => [
    known ? h("a", { href: visit.classLink(label) }, label) : nameOf(label),
    photos,
    wrong,
    missed,
  ];
  return [
    h(
      ".matrix",
      table("Worst classes", ["Class", "Photos", "Wrong", "Missed"], worst.slice(0, WORST_CLASSES).map(row)),
    ),
    worst.length > WORST_CLASSES &&
      h("small", `And ${count(worst.length - WORST_CLASSES, "more class")} with mistakes.`),
  ];
}

function mistakes(visit, { confusions, classes }) {
  const known = new Set(classes.filter((entry) => entry.known).map(({ label }) => label));
  const misses = classes
    .filter((entry) => entry.missed)
    .map(({ label, missed_tests: tests }) => ({ label, taken_for: null, tests }));
  const all = [...confusions, ...misses];
  if (!all.length) return null;

  function mistake({ label, taken_for: takenFor, tests }) {
    const title = `${label === null ? "Not ours" : quoted(label)} ${takenFor === null ? "got no name" : `taken for ${quoted(takenFor)}`}`;
    const fixes = [
      label === null
        ? button("Add negatives", () => addPhotos(visit, [], null))
        : button(known.has(label) ? "Add shots" : "Enrol it", () => addPhotos(visit, [], label), {
            label: `Add shots of ${label}`,
          }),
      takenFor !== null && h("a.button", { href: visit.classLink(takenFor) }, h("span", `Check ${quoted(takenFor)}`)),
    ];
    return h(
      ".confusion.stack",
      { "data-key": title },
      h(
        ".actions.spread",
        h("p", h("strong", title), h("span.muted", ` · ${count(tests.length, "photo")}`)),
        h(".actions", fixes),
      ),
      h(
        ".gallery.small",
        tests.slice(0, PHOTOS_A_CONFUSION).map((id) => testTile(visit, id)),
      ),
    );
  }
  return card(
    "Mistakes",
    h("small", "Add other photos like these as shots. If a test photo has the wrong label, open it to change that."),
    all.slice(0, MOST_CONFUSIONS).map(mistake),
    all.length > MOST_CONFUSIONS &&
      h("small", `And ${number(all.length - MOST_CONFUSIONS)} more, which geoshot report lists.`),
  );
}

function sideBySide(visit, compared) {
  if (!compared.length) return null;
  const row = ({ version, report }) => [
    h(".actions", h("a", { href: visit.link("quality", version.number) }, `v${version.number}`), versionBadge(version)),
    number(report.right),
    number(report.wrong),
    number(report.missed),
    percent(report.error_rate, 1),
    isAdmin() && h(".actions", activateButton(visit, version)),
  ];
  const held = compared.map(({ version }) => version).filter((version) => !version.active && version.not_activated);
  return card(
    "Versions side by side",
    table("Versions side by side", ["Version", "Right", "Wrong", "Missed", "Error rate", ""], compared.map(row)),
    held.map((version) => h("p", h("strong", `Version ${version.number} was not activated. `), version.not_activated)),
  );
}
