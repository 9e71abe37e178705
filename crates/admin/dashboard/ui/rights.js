// Offers what the token may do, and says what it may not.

import { rightsTo } from "../api/rights.js";
import { h, patch } from "./dom.js";
import { livePages } from "./live.js";
import { button, empty } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { Page } from "../api/types.js" */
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
  const element = h("div", { class: "contents", "aria-busy": "true" });
  /** @param {Rights} rights */
  function show(rights) {
    element.ariaBusy = null;
    patch(element, draw(rights));
  }
  const attempt = () =>
    rightsTo(name).then(show, () => setTimeout(() => signal.aborted || attempt(), RETRY_MS));
  attempt();
  return element;
}

/**
 * A paged list from which the node leaves out what the token may not see. It says so if that could
 * be anything, and then does not claim that there is nothing.
 *
 * @template T
 * @param {AbortSignal} signal
 * @param {object} list
 * @param {(cursor: string | undefined) => Promise<Page<T>>} list.load
 * @param {() => Promise<boolean>} list.isWhole Whether the token may see all that it could have.
 * @param {string} list.noun
 * @param {(items: T[]) => Child} list.draw
 * @param {() => Child} list.none
 */
export function scopedList(signal, { load, isWhole, noun, draw, none }) {
  let seesAll = false;
  /** @param {string | undefined} cursor */
  async function loadPage(cursor) {
    seesAll = await isWhole();
    return load(cursor);
  }
  return livePages(signal, loadPage, (items) => {
    if (seesAll) return items.length > 0 ? draw(items) : none();
    const shown = items.length > 0 ? draw(items) : empty("None that this token may see.");
    return [shown, h("footer", { "data-key": "scope" }, mayNot(`see every ${noun}`))];
  });
}
