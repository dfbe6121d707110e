// Modal dialogs. Each belongs to the visit that opened it, and its Cancel button is there only while it is true.

import { fill, h } from "./dom.js";
import { form, submitButton, toast } from "./ui.js";

/**
 * With `submit`, the dialog stays open until that succeeds. Without, it only shows something.
 *
 * `submit` gets the form's values. Once it runs, Cancel becomes Close, since a request that was sent goes ahead.
 * A `cancellable` one keeps Cancel: it must watch the dialog's `signal`, which aborts on closing, and take back what
 * it has done. It calls the dialog's `tooLateToCancel` when it no longer can.
 */
export function dialog(visit, title, body, options = {}) {
  const { action, submit, cancellable = false, danger = false, wide = false } = options;
  const leaveText = options.leave ?? (submit ? "Cancel" : "Close");
  const open = new AbortController();
  let goesAhead = false;

  function setGoesAhead(value) {
    goesAhead = value;
    fill(leave, goesAhead ? "Close" : leaveText);
  }

  async function run(values) {
    setGoesAhead(!cancellable);
    try {
      await submit(values);
    } finally {
      setGoesAhead(false);
    }
    element.close();
  }

  function onclose() {
    element.remove();
    open.abort();
    if (goesAhead && !visit.signal.aborted) toast("It had been sent already, so it goes ahead.");
  }

  const leave = h("button.button", { type: "button", onclick: () => element.close(), autofocus: danger }, leaveText);
  const content = form(run, body, [leave, submit && submitButton(action, danger ? "destroy" : "primary")]);
  const element = h("dialog", { "aria-label": title, class: wide && "wide", onclose }, h("h2", title), content);
  element.signal = open.signal;
  element.tooLateToCancel = () => setGoesAhead(true);

  if (visit.signal.aborted) {
    open.abort(); // The user has moved on while it was being prepared.
    return element;
  }
  visit.signal.addEventListener("abort", () => element.close(), { signal: open.signal });
  document.body.append(element);
  element.showModal();
  return element;
}

/**
 * Asks before something that cannot be taken back.
 *
 * `consequence` is a sentence, or a function that asks the server for one. That is asked again before acting, so the
 * user agrees to what is true then, and not to what was true when the page was drawn.
 */
export async function confirm(visit, title, consequence, action, submit, options = {}) {
  const current = typeof consequence === "function" ? consequence : () => consequence;
  const shown = h("p", await current());
  const submitIfSame = async () => {
    const now = await current();
    asking.signal.throwIfAborted();
    if (now !== shown.textContent) {
      fill(shown, now);
      throw new Error("This has changed since you were asked. Read it again, and confirm once more.");
    }
    asking.tooLateToCancel();
    await submit();
  };
  const asking = dialog(visit, title, shown, {
    action,
    submit: submitIfSame,
    cancellable: true,
    danger: true,
    ...options,
  });
}
