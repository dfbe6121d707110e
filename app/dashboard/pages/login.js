import { fill, h } from "../lib/dom.js";
import { field, form, submitButton } from "../lib/ui.js";

export function loginPage(problem, logIn) {
  const input = h("input", { name: "key", type: "password", required: true, autocomplete: "current-password" });
  const user = h("input", { hidden: true, autocomplete: "username", value: "geoshot" }); // For password managers.
  const hint = ["Run ", h("code", "geoshot key"), " on the server to see it."];
  const element = form(({ key }) => logIn(key), [user, field("Key", input, hint)], submitButton("Log in"));
  fill(element.querySelector(".problem"), problem);
  return h(
    "main.login",
    h(".card.stack", h("img", { src: "icon.svg", alt: "" }), h("h1", "Log in to geoshot"), element),
  );
}
