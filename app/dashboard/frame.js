// The frame round every page: the project switcher, the list of pages, and what the project is doing.

import { watchJobs } from "./lib/activity.js";
import { fill, h, icon } from "./lib/dom.js";
import { linkIn, Visit } from "./lib/session.js";
import { button } from "./lib/ui.js";

export class Frame {
  main = h("main.stack", { tabindex: -1 });
  #switcher = h("select", { "aria-label": "Project", autocomplete: "off" });
  #brand = h("a.brand", { "aria-label": "geoshot" }, h("img", { src: "icon.svg", alt: "" }), h("span", "geoshot"));
  #activity = h("div");
  #links = new Map();
  #watched = null;
  #watching = new AbortController();

  /** `pages` are pairs of an id and {title, icon}. */
  constructor(pages, logOut) {
    for (const [id, page] of pages) this.#links.set(id, h("a", icon(page.icon), page.title));
    const account = [
      h("a.button.quiet", { href: "../docs" }, "API docs"),
      button("Log out", logOut, { kind: "quiet" }),
    ];
    const sidebar = h(
      "header.sidebar",
      button("Skip to content", () => this.main.focus(), { kind: "skip" }),
      this.#brand,
      this.#switcher,
      h("nav", { "aria-label": "Pages" }, [...this.#links.values()]),
      this.#activity,
      h(".account", account),
    );
    this.element = h(".frame", sidebar, this.main);
  }

  /** Points all of the frame at one visit in one step, so that no part of it can name another project. */
  show(visit, section, projects) {
    const exists = projects.includes(visit.project);
    const option = (name) => h("option", { value: name, selected: name === visit.project }, name);
    const nothing = !exists && h("option", { value: "", selected: true, disabled: true }, "Choose a project");
    fill(this.#switcher, nothing, projects.map(option));
    this.#switcher.onchange = () => visit.go(linkIn(this.#switcher.value, section));

    this.#brand.href = visit.link("try");
    for (const [id, link] of this.#links) {
      link.href = visit.link(id);
      link.ariaCurrent = id === section ? "page" : null;
    }
    this.#links.get(section).scrollIntoView({ block: "nearest", inline: "center" });
    this.watch(exists ? visit.project : null);
  }

  /** Follows the jobs of this project, or with null of none. */
  watch(project) {
    if (project === this.#watched) return;
    this.#watched = project;
    this.#watching.abort();
    this.#watching = new AbortController();
    fill(this.#activity, project && watchJobs(new Visit(project, this.#watching.signal)));
  }
}
