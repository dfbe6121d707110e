import { projectUrl, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { quoted, when } from "../lib/format.js";
import { session } from "../lib/session.js";
import { badge, button, card, confirm, dialog, empty, field, heading, paged, select, table } from "../lib/ui.js";

const SCOPES = [
  ["predict", "Predict: only classifies photos"],
  ["enrol", "Enrol: also sees and adds shots"],
  ["admin", "Admin: also renames, deletes and rolls back"],
];

export async function keysPage(signal) {
  const row = (key) => [
    key.name || "Unnamed",
    key.project,
    badge(key.scope, key.scope === "admin" ? "warn" : "novel"),
    when(key.created_at),
    h(
      ".actions",
      button("Revoke", () => revoke(key), { kind: "danger", label: `Revoke ${key.name}` }),
    ),
  ];
  const draw = (keys) =>
    keys.length
      ? card(null, table("Keys", ["Name", "Project", "Scope", "Created", ""], keys.map(row)))
      : empty("key", "No keys yet", "Give each program its own key, with no more scope than it needs.");
  return [
    heading(
      "Keys",
      "A key reaches one project, and can be revoked at any time.",
      button("New key", create, { kind: "primary", icon: "plus" }),
    ),
    await paged(signal, "../keys", 50, draw),
  ];
}

function create() {
  const fields = [
    field("Name", h("input", { name: "name", maxlength: 200, autocomplete: "off" }), "Who or what will use it."),
    field("Scope", select({ name: "scope" }, SCOPES)),
  ];
  const submit = async (body) => reveal(await send("POST", "../keys", { ...body, project: session.project }));
  dialog(`New key for ${session.project}`, fields, { action: "Create", submit });
}

function reveal({ key }) {
  const input = h("input.code", { readonly: true, value: key, onfocus: () => input.select() });
  const copied = h("small", { role: "status" });
  const copy = async () => {
    await navigator.clipboard.writeText(key);
    copied.textContent = "Copied";
  };
  const url = new URL(projectUrl("/predict"), location);
  const example = `curl -H "Authorization: Bearer ${key}" \\\n  -F file=@photo.jpg ${url}`;
  dialog(
    "Copy the key now",
    [
      field("Key", input, "It is stored only as a hash, so it cannot be shown again."),
      navigator.clipboard && h(".actions", button("Copy", copy), copied), // There is none over plain HTTP.
      h("pre", example),
    ],
    { wide: true },
  );
}

function revoke({ id, name }) {
  const title = `Revoke ${name ? quoted(name) : "this key"}?`;
  confirm(title, "Whatever uses it is refused from now on.", "Revoke key", () => send("DELETE", `../keys/${id}`));
}
