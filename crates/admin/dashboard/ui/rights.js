// Offers what the token may do, and says what it may not.

import { rightsTo } from "../api/rights.js";
import { h, patch } from "./dom.js";
import { button } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { Rights } from "../api/rights.js" */

/**
 * @typedef {object} Action
 * @property {string} label
 * @property {boolean} may
 * @property {() => void} run
 * @property {"primary" | "danger"} [kind]
 * @property {string} [what] Ends "This token may not …". By default, the label in lower case.
 */

const RETRY_MS = 3000;
const ANY_OF = new Intl.ListFormat("en", { type: "disjunction" });

/** @param {string} what As in `"see every stream"`. */
export const mayNot = (what) => h("p", { class: "denied" }, `This token may not ${what}.`);

/** A button for each action that is allowed, and one sentence for the rest. @param {Action[]} actions */
export function offer(...actions) {
  const allowed = actions.filter(({ may }) => may);
  const denied = actions.filter(({ may }) => !may);
  return [
    denied.length > 0 &&
      mayNot(ANY_OF.format(denied.map(({ label, what }) => what ?? label.toLowerCase()))),
    allowed.map(({ label, run, kind }) => button(label, run, { kind })),
  ];
}

/**
 * A part of the page that is drawn once the token's rights to a name are known.
 *
 * @param {AbortSignal} signal
 * @param {string} name
 * @param {(rights: Rights) => Child} draw
 */
export function withRights(signal, name, draw) {
  const element = h("div", { class: "contents" });
  const attempt = () =>
    rightsTo(name).then(
      (rights) => patch(element, draw(rights)),
      () => setTimeout(() => signal.aborted || attempt(), RETRY_MS),
    );
  attempt();
  return element;
}
