// A top ten, with a bar for each.

import { h } from "./dom.js";
import { bar, empty } from "./widgets.js";

const TOP = 10;

/**
 * @param {[name: string, value: number][]} entries
 * @param {(name: string) => Node} linkTo
 * @param {(value: number, name: string) => string} format
 * @param {string} otherwise What to say if there are none.
 */
export function ranking(entries, linkTo, format, otherwise) {
  const top = entries.toSorted(([, one], [, other]) => other - one).slice(0, TOP);
  if (top.length === 0) return empty(otherwise);
  const rows = top.map(([name, value]) =>
    h(
      "li",
      { "data-key": name },
      linkTo(name),
      bar(value, top[0][1]),
      h("span", {}, format(value, name)),
    ),
  );
  return h("ol", { class: "ranking" }, rows);
}
