// Who is logged in, what they are looking at, and the events that pages listen to.

export const session = { holder: null };

export const isAdmin = () => session.holder?.scope === "admin";
export const ownsServer = () => session.holder?.project === null;

const events = new EventTarget();

/**
 * "navigate": the address has changed.  "logout": the login has ended.  "job": news of the project's latest job.
 * "write": a request of ours has changed something.  "change": what the page shows may be stale.
 */
export const emit = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));

export function on(name, listener, signal) {
  events.addEventListener(name, (event) => listener(event.detail), { signal });
}

export const linkIn = (project, ...parts) => `#/${[project, ...parts].map(encodeURIComponent).join("/")}`;

/** Every URL is relative to /admin/, so that the dashboard works behind a proxy under any path. */
export const projectUrl = (project, path = "") => `../projects/${encodeURIComponent(project)}${path}`;

/**
 * One stay on one page of one project. Its `signal` aborts when the page is left.
 *
 * There is no "current project" anywhere else. Whatever a page starts builds its URLs from the page's own visit, so it
 * acts on the project that the user saw, however late it runs.
 */
export class Visit {
  constructor(project, signal) {
    this.project = project;
    this.signal = signal;
  }

  url(path) {
    return projectUrl(this.project, path);
  }

  classUrl(name, path = "") {
    return this.url(`/classes/${encodeURIComponent(name)}${path}`);
  }

  /** The shots of a class, or with null the negatives. */
  shotsUrl(name) {
    return name === null ? this.url("/negatives") : this.classUrl(name, "/shots");
  }

  /** `kind` is "shots", "tests" or "review". */
  imageUrl(kind, id, size = 256) {
    return this.url(`/${kind}/${id}/image?size=${size}`);
  }

  link(...parts) {
    return linkIn(this.project, ...parts);
  }

  /** The page of a class, or with null of the negatives. */
  classLink(name) {
    return name === null ? this.link("negatives") : this.link("class", name);
  }

  /** Leaves the page at once, unless the user has gone elsewhere already. */
  go(hash, { replace = false } = {}) {
    if (this.signal.aborted) return;
    if (replace) history.replaceState(null, "", hash);
    else history.pushState(null, "", hash);
    emit("navigate");
  }
}
