// Logging in, the frame round every page, and routing by #/project/page/name.

import { watchJobs } from "./lib/activity.js";
import { get, read } from "./lib/api.js";
import { fill, h, icon } from "./lib/dom.js";
import { go, isAdmin, link, linkIn, on, session } from "./lib/session.js";
import { button, empty, select } from "./lib/ui.js";
import { classPage, negativesPage } from "./pages/class.js";
import { classesPage } from "./pages/classes.js";
import { keysPage } from "./pages/keys.js";
import { loginPage } from "./pages/login.js";
import { mapPage } from "./pages/map.js";
import { projectsPage } from "./pages/projects.js";
import { reviewPage } from "./pages/review.js";
import { statusPage } from "./pages/status.js";
import { trainingPage } from "./pages/training.js";
import { tryPage } from "./pages/try.js";

const PAGES = new Map([
  ["try", { title: "Try it", icon: "photo", draw: tryPage }],
  ["classes", { title: "Classes", icon: "classes", draw: classesPage }],
  ["class", { title: "Class", under: "classes", draw: classPage }],
  ["negatives", { title: "Negatives", under: "classes", draw: negativesPage }],
  ["training", { title: "Training", icon: "training", draw: trainingPage }],
  ["map", { title: "Map", icon: "map", draw: mapPage }],
  ["review", { title: "Review", icon: "review", draw: reviewPage }],
  ["projects", { title: "Projects", icon: "projects", draw: projectsPage, admin: true }],
  ["keys", { title: "Keys", icon: "key", draw: keysPage, admin: true }],
  ["status", { title: "Status", icon: "status", draw: statusPage, admin: true }],
]);

const app = document.getElementById("app");
const allowed = (page) => page && (!page.admin || isAdmin());
let visit = new AbortController(); // Ends when the page is left.
let stay = new AbortController(); // Ends when the project is left.
let frame = null;

function leaveProject() {
  stay.abort();
  stay = new AbortController();
  frame = null;
}

function showLogin(problem) {
  visit.abort();
  leaveProject();
  closeDialogs();
  session.holder = null;
  document.title = "Log in · geoshot";
  fill(
    app,
    loginPage(problem, (key) => logIn(key).then(route)),
  );
  app.querySelector("[type=password]").focus();
}

async function logIn(key) {
  session.holder = await read("POST", "../login", { key });
  leaveProject();
}

async function logOut() {
  await read("DELETE", "../login");
  showLogin();
}

function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

function drawFrame(projects) {
  const onchange = ({ target }) => go(linkIn(target.value, frame.section));
  const switcher = select(
    { "aria-label": "Project", onchange },
    projects.map((name) => [name, name]),
    session.project,
  );
  const listed = [...PAGES].filter(([, page]) => page.icon && allowed(page));
  const links = new Map(
    listed.map(([name, page]) => [name, h("a", { href: link(name) }, icon(page.icon), page.title)]),
  );
  const main = h("main.stack", { tabindex: -1 });
  const sidebar = h(
    "header.sidebar",
    h(
      "a.brand",
      { href: link("try"), "aria-label": "geoshot" },
      h("img", { src: "icon.svg", alt: "" }),
      h("span", "geoshot"),
    ),
    switcher,
    h("nav", { "aria-label": "Pages" }, [...links.values()]),
    watchJobs(stay.signal),
    h(".account", h("a.button.quiet", { href: "../docs" }, "API docs"), button("Log out", logOut, { kind: "quiet" })),
  );
  fill(
    app,
    h(
      ".frame",
      button("Skip to content", () => main.focus(), { kind: "skip" }),
      sidebar,
      main,
    ),
  );
  return { main, links };
}

function hashParts() {
  try {
    return location.hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return []; // A link that was cut short in the middle of an escape.
  }
}

async function enterProject(wanted, signal) {
  const projects = (await get("../projects", { limit: 10_000 })).items.map(({ name }) => name);
  if (signal.aborted) return;
  leaveProject();
  session.project = [wanted, session.project, "default", projects[0]].find((name) => projects.includes(name));
  frame = drawFrame(projects);
}

async function showPage(signal) {
  const [project, wanted, name] = hashParts();
  const arriving = !frame;
  if (!frame || project !== session.project) await enterProject(project, signal);
  if (signal.aborted) return;
  const id = allowed(PAGES.get(wanted)) ? wanted : "try";
  const page = PAGES.get(id);
  if (project !== session.project || id !== wanted) history.replaceState(null, "", link(id));

  frame.section = page.under ?? id;
  for (const [section, anchor] of frame.links) anchor.ariaCurrent = section === frame.section ? "page" : null;
  frame.links.get(frame.section).scrollIntoView({ block: "nearest", inline: "center" });
  document.title = `${name ?? page.title} · geoshot`;
  fill(frame.main, h("p.loading", "Loading…"));
  const content = await page.draw(signal, name);
  if (signal.aborted) return;
  fill(frame.main, content);
  if (!arriving) frame.main.focus({ preventScroll: true });
}

async function route() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  closeDialogs();
  const key = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("key");
  try {
    if (key !== null) {
      history.replaceState(null, "", location.pathname); // Before any request, so that the key is not left in view.
      await logIn(key);
    }
    session.holder ??= await get("../login");
    if (!session.holder) return showLogin();
  } catch (error) {
    return showLogin(error.message);
  }
  try {
    await showPage(signal);
  } catch (error) {
    if (!signal.aborted)
      fill(frame?.main ?? app, empty("status", "This page cannot be shown", error.message, button("Try again", route)));
  }
}

addEventListener("hashchange", route);
on("navigate", route);
on("logout", showLogin);
on("projects", () => {
  leaveProject();
  route();
});
route();
