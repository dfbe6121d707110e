// Who is logged in, which project is open, and what the pages need to hear of.

export const session = { holder: null, project: null };

export const isAdmin = () => session.holder.scope === "admin";
export const ownsServer = () => session.holder.project === null;

const events = new EventTarget();

// The events are "navigate", "logout", "job", "write" (a request changed something), "change" (what pages show is
// stale) and "projects" (their list is stale).
export const emit = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));
export const on = (name, listener, signal) =>
  events.addEventListener(name, (event) => listener(event.detail), { signal });

export const linkIn = (project, ...parts) => `#/${[project, ...parts].map(encodeURIComponent).join("/")}`;
export const link = (...parts) => linkIn(session.project, ...parts);

/** Unlike setting the hash, this leaves the page at once, before it can ask again for something just deleted. */
export function go(hash, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", hash);
  emit("navigate");
}
