// The buttons and fields around a list of records, and the line that says where it stands.

import { h } from "../ui/dom.js";
import { count, plural } from "../ui/format.js";
import { field, form, input, submit } from "../ui/forms.js";
import { badge, button } from "../ui/widgets.js";
import { FOLLOWED_MAX, PAGE_SIZE } from "./reader.js";

/** @import { RecordPage } from "../api/types.js" */
/** @import { Place } from "./reader.js" */
/** @typedef {RecordPage & {offset: number}} Shown */

/**
 * @param {Place} place
 * @param {Shown | undefined} page
 * @param {(place: Place) => void} go
 */
export function pagingButtons({ follow, contains }, page, go) {
  const { offset = 0, startOffset = 0, nextOffset = 0, endOffset = 0 } = page ?? {};
  const older = Math.max(startOffset, offset - PAGE_SIZE);
  const following = button("Follow", () => go(follow ? {} : { follow: true }));
  following.ariaPressed = String(!!follow);
  // A search only runs forwards.
  return [
    button("Oldest", () => go({ offset: startOffset })),
    button("Older", () => go({ offset: older }), { isOff: !!contains || offset <= startOffset }),
    button("Newer", () => go({ offset: nextOffset }), { isOff: follow || nextOffset >= endOffset }),
    button("Newest", () => go({}), { isOff: !!contains }),
    following,
  ];
}

/**
 * @param {Place} place
 * @param {(place: Place) => void} go
 */
export function finders({ contains }, go) {
  return h(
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
      (values) => go({ contains: values.contains || undefined }),
      field("Value contains", input("contains", { value: contains })),
      submit("Search"),
    ),
  );
}

/**
 * @param {Place} place
 * @param {Shown} page
 * @param {number} shown
 */
function whereabouts({ offset: asked, contains }, page, shown) {
  const { offset, startOffset, nextOffset, endOffset } = page;
  if (startOffset === endOffset) return "This partition holds no records.";
  if (offset === endOffset)
    return `No records from there on. The last is at offset ${endOffset - 1}.`;
  const trimmed = asked !== undefined && asked < startOffset ? `Offset ${asked} was trimmed. ` : "";
  const range = `${offset} to ${nextOffset - 1}, of ${plural(endOffset - startOffset, "record")}.`;
  return trimmed + (contains ? `${count(shown)} found in offsets ${range}` : `Offsets ${range}`);
}

/**
 * @param {Place} place
 * @param {Shown} page
 * @param {number} shown How many records are in the list.
 * @param {boolean} isHeld
 */
export function describePage(place, page, shown, isHeld) {
  /** @type {(...text: (string | Node)[]) => Node} */
  const line = (...text) => h("footer", { class: "row status" }, text);
  if (!place.follow) return line(whereabouts(place, page, shown));
  if (isHeld) return line(badge("paused", "warn"), "Following goes on when you leave the list.");
  if (page.closed) return line(badge("closed"), "No more records will come.");
  return line(badge("live", "good"), `Keeping the newest ${FOLLOWED_MAX} records.`);
}
