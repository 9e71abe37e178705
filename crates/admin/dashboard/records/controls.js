// The buttons and fields around a list of records.

import { h } from "../ui/dom.js";
import { field, form, input, submit } from "../ui/forms.js";
import { button } from "../ui/widgets.js";
import { PAGE_SIZE } from "./reader.js";

/** @import { Bounds } from "../api/types.js" */
/** @import { Place, Read } from "./reader.js" */

/**
 * @param {Place} place
 * @param {Read | undefined} page
 * @param {(place: Place) => void} go
 */
export function pagingButtons({ follow, contains }, page, go) {
  const { offset = 0, startOffset = 0, nextOffset = 0, endOffset = 0 } = page ?? {};
  const older = Math.max(startOffset, offset - PAGE_SIZE);
  const following = button("Follow", () => go(follow ? {} : { follow: true, contains }));
  following.ariaPressed = String(!!follow);
  return [
    button("Oldest", () => go({ offset: startOffset })),
    button("Older", () => go({ offset: older }), { isOff: offset <= startOffset }),
    button("Newer", () => go({ offset: nextOffset }), { isOff: follow || nextOffset >= endOffset }),
    button("Newest", () => go({})),
    following,
  ];
}

/** @param {(place: Place) => void} go */
export function finders(go) {
  const search = input("contains");
  const element = h(
    "div",
    { class: "finders" },
    form(
      "row",
      ({ offset }) => go({ offset: Number(offset) }),
      field(
        "Offset",
        input("offset", { type: "number", min: 0, max: Number.MAX_SAFE_INTEGER, required: true }),
      ),
      submit("Jump"),
    ),
    form(
      "row",
      ({ time }) => go({ time: Math.max(0, new Date(time).getTime()) }),
      field("Time", input("time", { type: "datetime-local", step: 1, required: true })),
      submit("Jump"),
    ),
    form(
      "row",
      ({ contains }) => go({ contains: contains.trim() || undefined }),
      field("Value contains", search),
      submit("Search"),
    ),
  );
  return { element, search };
}

/** Says why reads end early, if they do. @param {Bounds} bounds */
export function heldBack({ stableOffset, nextOffset }) {
  const text = `Offsets from ${stableOffset} on wait for an open transaction.`;
  return stableOffset < nextOffset && h("span", { class: "tally" }, text);
}
