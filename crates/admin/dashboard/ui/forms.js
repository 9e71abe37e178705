// Forms, and the dialog that asks before anything is changed.

import { h, patch } from "./dom.js";
import { sentence } from "./format.js";
import { button, notice, toast } from "./widgets.js";

/** @import { Attribute, Child } from "./dom.js" */
/** @typedef {Record<string, string>} Values Each control's value, by its name. */

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export const field = (label, control) => h("label", {}, h("span", {}, label), control);

/**
 * @param {string} name
 * @param {Record<string, Attribute>} attributes
 */
export function input(name, attributes = {}) {
  return h("input", { name, autocomplete: "off", spellcheck: "false", ...attributes });
}

/**
 * @param {string} name
 * @param {[value: string | number, label: string][]} options
 */
export function select(name, options) {
  return h(
    "select",
    { name },
    options.map(([value, label]) => h("option", { value }, label)),
  );
}

/** @param {string} label */
export const submit = (label, kind = "") => h("button", { type: "submit", class: kind }, label);

/**
 * A form that runs `action`, one submission at a time, and shows what it throws.
 *
 * @param {string} kind Its classes.
 * @param {(values: Values) => unknown} action
 * @param {Child[]} children
 */
export function form(kind, action, ...children) {
  const problem = h("div", { class: "problem" });
  const element = h("form", { class: kind }, children, problem);
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    problem.replaceChildren();
    try {
      await action(/** @type {Values} */ (Object.fromEntries(new FormData(element))));
    } catch (error) {
      patch(problem, notice("bad", sentence(error)));
    }
    element.ariaBusy = null;
  };
  return element;
}

/**
 * Opens a dialog, which stays until `action` succeeds, the user cancels or `signal` aborts.
 * What was sent cannot be taken back, so it cannot be cancelled while `action` runs.
 *
 * @param {AbortSignal} signal
 * @param {object} question
 * @param {string} question.title
 * @param {Child} question.body
 * @param {string} question.verb
 * @param {boolean} [question.destroys]
 * @param {boolean} [question.canStop] Whether `action` ends early once the dialog has closed.
 * @param {(values: Values) => Promise<void>} question.action
 */
export function ask(signal, { title, body, verb, destroys, canStop, action }) {
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() });
  const close = () => dialog.close();
  const footer = h("footer", { class: "row" });

  /** @param {boolean} isRunning */
  function drawButtons(isRunning) {
    const isOff = isRunning && !canStop;
    dialog.onkeydown = (event) => !(isOff && event.key === "Escape");
    dialog.oncancel = () => !isOff;
    patch(footer, [
      button(isRunning && canStop ? "Stop" : "Cancel", close, { isOff }),
      submit(verb, destroys ? "danger solid" : "primary"),
    ]);
  }

  /** @param {Values} values */
  async function run(values) {
    drawButtons(true);
    try {
      await action(values);
      close();
    } catch (error) {
      if (dialog.open) throw error;
      toast(sentence(error));
    } finally {
      drawButtons(false);
    }
  }

  drawButtons(false);
  dialog.append(form("stack", run, h("h2", {}, title), body, footer));
  signal.addEventListener("abort", close);
  document.body.append(dialog);
  dialog.showModal();
}
