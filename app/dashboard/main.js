// Logging in, and routing by #/project/page/name.

import { Frame } from "./frame.js";
import { get, read } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { quoted } from "./lib/format.js";
import { isAdmin, linkIn, on, session, Visit } from "./lib/session.js";
import { button, clearToasts, empty, heading } from "./lib/ui.js";
import { classPage, negativesPage } from "./pages/classes/class.js";
import { classesPage } from "./pages/classes/classes.js";
import { damagedPage } from "./pages/classes/damaged.js";
import { heldPage } from "./pages/classes/held.js";
import { keysPage } from "./pages/keys.js";
import { loginPage } from "./pages/login.js";
import { mapPage } from "./pages/map.js";
import { projectsPage } from "./pages/projects.js";
import { qualityPage } from "./pages/quality.js";
import { reviewPage } from "./pages/review.js";
import { statusPage } from "./pages/status.js";
import { testsPage } from "./pages/tests.js";
import { trainingPage } from "./pages/training.js";
import { tryPage } from "./pages/try.js";

// A page with an icon is listed in the frame. One without lies `under` another.
const PAGES = new Map([
  ["try", { title: "Try it", icon: "photo", draw: tryPage }],
  ["classes", { title: "Classes", icon: "classes", draw: classesPage }],
  ["class", { title: "Class", under: "classes", draw: classPage }],
  ["negatives", { title: "Negatives", under: "classes", draw: negativesPage }],
  ["held", { title: "Held shots", under: "classes", draw: heldPage }],
  ["damaged", { title: "Damaged shots", under: "classes", draw: damagedPage }],
  ["review", { title: "Review", icon: "review", draw: reviewPage }],
  ["quality", { title: "Quality", icon: "quality", draw: qualityPage }],
  ["tests", { title: "Test photos", under: "quality", draw: testsPage }],
  ["training", { title: "Training", icon: "training", draw: trainingPage }],
  ["map", { title: "Map", icon: "map", draw: mapPage }],
  ["projects", { title: "Projects", icon: "projects", draw: projectsPage, admin: true }],
  ["keys", { title: "Keys", icon: "key", draw: keysPage, admin: true }],
  ["status", { title: "Status", icon: "status", draw: statusPage, admin: true }],
]);

const app = document.getElementById("app");
const isAllowed = (page) => page && (!page.admin || isAdmin());
let leaving = new AbortController();
let frame = null;
let projects = [];

function dropFrame() {
  frame?.watch(null);
  frame = null;
  projects = [];
  clearToasts();
}

function showLogin(problem) {
  leaving.abort();
  dropFrame();
  session.holder = null;
  document.title = "Log in · geoshot";
  const enter = (key) => logIn(key).then(route);
  fill(app, loginPage(problem, enter));
  app.querySelector("[type=password]").focus();
}

async function logIn(key) {
  session.holder = null;
  dropFrame();
  session.holder = await read("POST", "../login", { key });
}

async function logOut() {
  await read("DELETE", "../login");
  showLogin();
}

/** Gives why a login link did not work, if it did not. The browser may be logged in all the same. */
async function useLoginLink() {
  const key = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("key");
  if (key === null) return;
  history.replaceState(null, "", location.pathname);
  try {
    await logIn(key);
  } catch (error) {
    return error.message;
  }
}

/** The project, the page and the name in the address. */
function addressParts() {
  try {
    return location.hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return []; // A link that was cut short in the middle of an escape.
  }
}

function noSuchProject(name) {
  const advice = "It has been deleted, or your key is for another project.";
  const links = projects.slice(0, 5).map((other) => h("a.button", { href: linkIn(other, "try") }, `Open ${other}`));
  return [heading("Project not found"), empty("projects", `There is no project ${quoted(name)}`, advice, links)];
}

function failure(visit, page, error) {
  if (error.status === 404 && page.under) {
    const back = h("a.button", { href: visit.link(page.under) }, `Go to ${PAGES.get(page.under).title}`);
    return [heading("Not found"), empty("classes", error.message, "It may have been renamed, merged or deleted.", back)];
  }
  return [
    heading("This page cannot be shown"),
    empty("status", "Something is in the way", error.message, button("Try again", route)),
  ];
}

async function showPage(signal) {
  const [named, wanted, name] = addressParts();
  const id = isAllowed(PAGES.get(wanted)) ? wanted : "try";
  const page = PAGES.get(id);
  const visit = new Visit(named || session.holder.project || "default", signal);
  if (!named || id !== wanted) history.replaceState(null, "", visit.link(id));
  document.title = `${id === "class" ? name : page.title} · ${visit.project} · geoshot`;

  const isArriving = !frame;
  if (isArriving) {
    const listed = [...PAGES].filter(([, candidate]) => candidate.icon && isAllowed(candidate));
    frame = new Frame(listed, logOut);
    fill(app, frame.element);
  }
  // The old page goes before anything is awaited, so that it cannot be used under the new project's name.
  frame.show(visit, page.under ?? id, projects);
  fill(frame.main, h("p.loading", "Loading…"));

  let content;
  try {
    const listing = await get("../projects", { limit: 10_000 }, signal);
    signal.throwIfAborted();
    projects = listing.items.map((project) => project.name);
    frame.show(visit, page.under ?? id, projects);
    content = projects.includes(visit.project) ? await page.draw(visit, name) : noSuchProject(visit.project);
  } catch (error) {
    content = failure(visit, page, error);
  }
  if (signal.aborted) return;
  fill(frame.main, content);
  if (!isArriving) frame.main.focus({ preventScroll: true });
}

async function route() {
  leaving.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  if (location.hash.startsWith("#key=") || !session.holder) {
    const problem = await useLoginLink();
    try {
      session.holder ??= await get("../login");
    } catch (error) {
      return showLogin(error.message);
    }
    if (signal.aborted) return;
    if (!session.holder) return showLogin(problem);
  }
  await showPage(signal);
}

addEventListener("hashchange", route);
on("navigate", route);
on("logout", showLogin);
route();
