import { send } from "../lib/api.js";
import { confirm, dialog } from "../lib/dialogs.js";
import { h } from "../lib/dom.js";
import { quoted, when } from "../lib/format.js";
import { paged } from "../lib/live.js";
import { badge, button, card, empty, field, heading, select, table } from "../lib/ui.js";

const SCOPES = [
  ["predict", "Predict: only classifies photos"],
  ["enrol", "Enrol: also sees and adds shots"],
  ["admin", "Admin: also renames, deletes and rolls back"],
];

export async function keysPage(visit) {
  const row = (key) => {
    const remove = button("Revoke", () => revoke(visit, key), { kind: "danger", label: `Revoke ${key.name}` });
    const scope = badge(key.scope, key.scope === "admin" ? "warn" : "novel");
    return [
      key.name || "Unnamed",
      key.project,
      scope,
      when(key.created_at),
      h(".actions", { "data-key": key.id }, remove),
    ];
  };
  const draw = (keys) =>
    keys.length
      ? card(null, table("Keys", ["Name", "Project", "Scope", "Created", ""], keys.map(row)))
      : empty("key", "No keys yet", "Give each program its own key, with no more scope than it needs.");
  const add = button("New key", () => create(visit), { kind: "primary", icon: "plus" });
  return [
    heading("Keys", "A key reaches one project, and can be revoked at any time.", add),
    await paged(visit, "../keys", 50, draw),
  ];
}

function create(visit) {
  const fields = [
    field("Name", h("input", { name: "name", maxlength: 200, autocomplete: "off" }), "Who or what will use it."),
    field("Scope", select({ name: "scope" }, SCOPES)),
  ];
  const submit = async (body) => reveal(visit, await send("POST", "../keys", { ...body, project: visit.project }));
  dialog(visit, `New key for ${visit.project}`, fields, { action: "Create", submit });
}

function reveal(visit, { key }) {
  const input = h("input.code", { readonly: true, value: key, onfocus: () => input.select() });
  const copied = h("small", { role: "status" });
  const copy = async () => {
    await navigator.clipboard.writeText(key);
    copied.textContent = "Copied";
  };
  const url = new URL(visit.url("/predict"), location);
  const example = `curl -H "Authorization: Bearer ${key}" \\\n  -F file=@photo.jpg ${url}`;
  dialog(
    visit,
    "Copy the key now",
    [
      field("Key", input, "It is stored only as a hash, so it cannot be shown again."),
      navigator.clipboard && h(".actions", button("Copy", copy), copied), // There is none over plain HTTP.
      h("pre", example),
    ],
    { wide: true },
  );
}

function revoke(visit, { id, name }) {
  const title = `Revoke ${name ? quoted(name) : "this key"}?`;
  const consequence = "Whatever uses it is refused from now on, and whoever logged in with it is logged out.";
  return confirm(visit, title, consequence, "Revoke key", () => send("DELETE", `../keys/${id}`));
}
