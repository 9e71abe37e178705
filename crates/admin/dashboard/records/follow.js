// Shows a partition's records as they come, and says whenever it is not showing them all.

import { statusOf } from "../api/client.js";
import { poll } from "../api/poll.js";
import { h, isInUse } from "../ui/dom.js";
import { clock, count, plural } from "../ui/format.js";
import { badge, button } from "../ui/widgets.js";
import { heldBack } from "./controls.js";
import { LISTED_MAX, readOn, readPage, WAIT_MS } from "./reader.js";

/** @import { Child } from "../ui/dom.js" */
/** @import { Scene } from "./card.js" */
/** @import { Read } from "./reader.js" */
/** @typedef {{from: number, to: number, isTrimmed: boolean}} Gap `to` is the first offset after it. */

const PAUSE_MS = 300;
const RETRY_PAUSE_MS = 2000;
/** An answer that takes longer than this is overdue, even if it waited for a record. */
const LATE_MS = WAIT_MS + 2000;

/**
 * What lies between the end of one read and the start of the next.
 *
 * @param {number} from
 * @param {Read} next
 * @returns {Gap[]}
 */
function gapsBefore(from, { offset, bounds }) {
  const kept = Math.max(from, bounds.startOffset);
  const gaps = [
    { from, to: kept, isTrimmed: true },
    { from: kept, to: offset, isTrimmed: false },
  ];
  return gaps.filter((gap) => gap.from < gap.to);
}

/**
 * @param {Scene} scene
 * @param {Gap} gap
 * @returns {Child}
 */
function describeGap(scene, { from, to, isTrimmed }) {
  const range = to - from === 1 ? `offset ${from}` : `offsets ${from} to ${to - 1}`;
  if (isTrimmed) return `${range}, trimmed before they were shown.`;
  return [h("a", { href: scene.linkTo({ offset: from }) }, range), ", to keep up."];
}

/**
 * Drops the oldest rows. The line for a gap stays as long as the record after it.
 *
 * @param {HTMLElement} list
 */
function shorten(list) {
  const records = list.getElementsByClassName("record");
  while (records.length > LISTED_MAX || list.childElementCount > 2 * LISTED_MAX) {
    list.firstElementChild?.remove();
  }
}

/** @param {Scene} scene */
export function showFollowed(scene) {
  const { list, source, place, signal } = scene;
  /** @type {Read | undefined} */
  let page;
  /** @type {Gap | undefined} */
  let lastGap;
  let skipped = 0;
  let answeredAtMs = 0;
  let retryAtMs = 0;
  let isCutOff = false;

  /** Following stops while a record is being read, or it would soon leave the list. */
  const isHeld = () => [...list.children].some(isInUse);
  const hasEnded = () => !!page?.closed && page.nextOffset === page.endOffset;

  function resume() {
    getSelection()?.removeAllRanges();
    scene.focusControls();
    list.scrollTop = list.scrollHeight;
  }

  /** @returns {Child} */
  function state() {
    if (isCutOff) {
      const since = page ? `Nothing was read since ${clock(answeredAtMs)}.` : "Nothing was read.";
      return [badge("not live", "bad"), since];
    }
    if (!page) return "Loading…";
    if (hasEnded()) return [badge("closed"), "No more records will come."];
    if (isHeld()) {
      const text = "Following goes on when you leave the list.";
      return [badge("paused", "warn"), text, button("Resume", resume)];
    }
    const behind = page.endOffset - page.nextOffset;
    if (behind > LISTED_MAX) return [badge("catching up", "warn"), `${count(behind)} behind.`];
    const which = place.contains ? " that match" : "";
    return [badge("live", "good"), `Keeping the newest ${LISTED_MAX} records${which}.`];
  }

  function draw() {
    // In a long burst each gap's own line soon leaves the list.
    const tally =
      lastGap &&
      h(
        "span",
        { class: "tally" },
        `Skipped ${plural(skipped, "offset")} in all; most recently `,
        describeGap(scene, lastGap),
      );
    scene.say(state(), page && heldBack(page.bounds), tally);
  }

  /** @param {Read} more */
  function add(more) {
    const wasAtEnd = list.scrollHeight - list.scrollTop - list.clientHeight < 40;
    for (const gap of page ? gapsBefore(page.nextOffset, more) : []) {
      list.append(h("p", { class: "gap" }, "Skipped ", describeGap(scene, gap)));
      skipped += gap.to - gap.from;
      lastGap = gap;
    }
    list.append(...more.items.map((record) => scene.row(record)));
    shorten(list);
    if (wasAtEnd) list.scrollTop = list.scrollHeight;
    page = more;
    scene.onPage(page);
  }

  async function step() {
    const more = await (page
      ? readOn(source, place, { from: page.nextOffset, waits: !isCutOff }, signal)
      : readPage(source, place, signal));
    [isCutOff, answeredAtMs] = [false, Date.now()];
    scene.report(undefined);
    if (!isHeld()) add(more);
  }

  function cutOff() {
    isCutOff = true;
    draw();
  }

  list.replaceChildren();
  list.classList.add("following");
  draw();
  for (const event of ["focusin", "selectionchange"]) {
    document.addEventListener(event, draw, { signal });
  }
  poll(signal, PAUSE_MS, async () => {
    if (performance.now() < retryAtMs) return;
    const late = setTimeout(cutOff, LATE_MS);
    try {
      if (!isHeld() && !hasEnded()) await step();
    } catch (error) {
      isCutOff = true;
      scene.report(error);
      retryAtMs = statusOf(error) === 403 ? Infinity : performance.now() + RETRY_PAUSE_MS;
    }
    clearTimeout(late);
    draw();
  });
}
