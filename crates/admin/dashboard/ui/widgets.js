// The small pieces that views are made of. None has state.

import { byId, h, svg } from "./dom.js";
import { link } from "./links.js";

/** @import { Child } from "./dom.js" */
/** @typedef {"good" | "warn" | "bad" | "plain"} Tone */

const TOAST_MS = 6000;

/**
 * @param {Child} title
 * @param {Child[]} actions
 */
export function heading(title, ...actions) {
  return h("div", { class: "heading" }, h("h1", {}, title), h("div", { class: "row" }, actions));
}

/**
 * @param {string} title
 * @param {Child} body
 * @param {Child} [aside] Goes beside the title.
 */
export function card(title, body, aside) {
  const header = h("header", {}, h("h2", {}, title), h("div", { class: "aside" }, aside));
  return h("section", { class: "card", "aria-label": title }, header, body);
}

/**
 * @param {string} text
 * @param {Tone} tone
 */
export const badge = (text, tone = "plain") => h("span", { class: `badge ${tone}` }, text);

/** @param {Child[]} text */
export const empty = (...text) => h("p", { class: "empty" }, text);

/** @param {Child[]} text */
export const muted = (...text) => h("span", { class: "muted" }, text);

/**
 * @param {Tone} tone
 * @param {Child[]} text
 */
export const notice = (tone, ...text) => h("p", { class: `notice ${tone}`, role: "alert" }, text);

/**
 * One that is off keeps the focus, which one that is `disabled` would lose.
 *
 * @param {string} label
 * @param {() => void} action
 * @param {{kind?: "primary" | "danger", isOff?: boolean}} options
 */
export function button(label, action, { kind, isOff } = {}) {
  const onclick = () => isOff || action();
  return h(
    "button",
    { type: "button", class: kind, "aria-disabled": isOff && "true", onclick },
    label,
  );
}

/** A name on one line, cut short if it has to be. @param {string} text */
export const name = (text) => h("bdi", { class: "name", title: text }, text);

/** A name in full, within a sentence. @param {string} text */
export const quoted = (text) => h("bdi", { class: "quoted" }, text);

/**
 * @param {string} stream
 * @param {{partition?: number, offset?: number}} place
 */
export function streamLink(stream, place = {}) {
  return h("a", { href: link("stream", { name: stream, ...place }) }, name(stream));
}

/** @param {string} id */
export const groupLink = (id) => h("a", { href: link("group", { name: id }) }, name(id));

/**
 * @param {number} part
 * @param {number} whole
 */
export function bar(part, whole) {
  const width = `${whole > 0 ? (100 * part) / whole : 0}%`;
  return svg(
    "svg",
    { class: "bar", "aria-hidden": "true" },
    svg("rect", { width, height: "100%", rx: 3 }),
  );
}

/** @param {[label: string, value: Child, note?: Child][]} items */
export function facts(items) {
  const fact = items.map(([label, value, note]) =>
    h("div", {}, h("dt", {}, label), h("dd", {}, value), note && h("dd", { class: "note" }, note)),
  );
  return h("dl", { class: "facts" }, fact);
}

/**
 * `kind` is a list of classes: `number` aligns right, `wide` takes the spare room, `tight` cuts
 * names shorter, and `extra` is left out on a narrow screen.
 *
 * @template T
 * @param {T[]} items
 * @param {(item: T) => string | number} keyOf
 * @param {[title: string, kind: string, cell: (item: T) => Child][]} columns
 */
export function table(items, keyOf, columns) {
  const titles = columns.map(([title, kind]) => h("th", { class: kind, scope: "col" }, title));
  const rows = items.map((item) => {
    const cells = columns.map(([, kind, cell]) => h("td", { class: kind }, cell(item)));
    return h("tr", { "data-key": keyOf(item) }, cells);
  });
  const whole = h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows));
  return h("div", { class: "table" }, whole);
}

let toastTimer = 0;

/** Says for a moment that something was done. @param {string} text */
export function toast(text) {
  byId("toast").replaceChildren(h("p", {}, text));
  clearTimeout(toastTimer);
  toastTimer = window.setTimeout(() => byId("toast").replaceChildren(), TOAST_MS);
}
