// A partition's records, with the controls that move through them. The link follows each move.

import { get, partitionPath, statusOf } from "../api/client.js";
import { poll } from "../api/poll.js";
import { h, isInUse, patch } from "../ui/dom.js";
import { link, remember, wholeNumber } from "../ui/links.js";
import { failure } from "../ui/live.js";
import { card, empty } from "../ui/widgets.js";
import { describePage, finders, pagingButtons } from "./controls.js";
import { FOLLOWED_MAX, readOn, readPage } from "./reader.js";
import { recordRow } from "./row.js";

/** @import { RecordPage, StreamRecord } from "../api/types.js" */
/** @import { Place } from "./reader.js" */

const FOLLOW_PAUSE_MS = 300;
const RETRY_PAUSE_MS = 2000;

/**
 * @param {URLSearchParams} params
 * @returns {Place}
 */
function placeOf(params) {
  return {
    offset: wholeNumber(params.get("offset")),
    time: wholeNumber(params.get("time")),
    follow: params.get("follow") === "true" || undefined,
    contains: params.get("contains") || undefined,
  };
}

/**
 * @param {AbortSignal} viewSignal
 * @param {string} stream
 * @param {number} partition
 * @param {URLSearchParams} params
 */
export function recordsCard(viewSignal, stream, partition, params) {
  const path = partitionPath(stream, partition);
  const buttons = h("div", { class: "row" });
  const list = h("div", { class: "records" });
  const problem = h("div");
  const status = h("div", {}, empty("Loading…"));
  let place = placeOf(params);
  /** @type {(RecordPage & {offset: number}) | undefined} */
  let page;
  let reading = new AbortController();

  /** @param {Place} where */
  const linkTo = (where) => link("stream", { name: stream, partition, ...where });

  /** @param {StreamRecord} record */
  function row(record) {
    const { offset } = record;
    return recordRow(record, linkTo({ offset }), () =>
      get(`${path}/records/${offset}`, viewSignal),
    );
  }

  /** Following stops while a record is being read, or it would soon leave the list. */
  const isHeld = () => !!place.follow && [...list.children].some(isInUse);

  function drawControls() {
    patch(buttons, pagingButtons(place, page, go));
    if (page) patch(status, describePage(place, page, list.childElementCount, isHeld()));
  }

  /** @param {AbortSignal} signal */
  async function showPage(signal) {
    page = await readPage(path, place, signal);
    list.replaceChildren(...page.items.map(row));
    list.classList.toggle("following", !!place.follow);
    list.scrollTop = list.scrollHeight;
  }

  /** @param {AbortSignal} signal */
  async function showMore(signal) {
    if (!page || isHeld() || (page.closed && page.nextOffset === page.endOffset)) return;
    const more = await readOn(path, place, page, signal);
    if (isHeld()) return;
    const wasAtEnd = list.scrollHeight - list.scrollTop - list.clientHeight < 40;
    // After a leap, what is left of the earlier records would hide the gap.
    if (more.offset !== page.nextOffset) list.replaceChildren();
    page = more;
    list.append(...more.items.map(row));
    while (list.childElementCount > FOLLOWED_MAX) list.firstElementChild?.remove();
    if (wasAtEnd) list.scrollTop = list.scrollHeight;
  }

  function refresh() {
    reading.abort();
    reading = new AbortController();
    const signal = AbortSignal.any([viewSignal, reading.signal]);
    let step = showPage;
    let retryAtMs = 0;
    drawControls();
    poll(signal, FOLLOW_PAUSE_MS, async () => {
      if (performance.now() < retryAtMs) return;
      try {
        await step(signal);
        step = showMore;
        problem.replaceChildren();
        if (!place.follow) reading.abort();
      } catch (error) {
        if (signal.aborted) return;
        patch(problem, failure(error));
        status.replaceChildren();
        retryAtMs = statusOf(error) === 403 ? Infinity : performance.now() + RETRY_PAUSE_MS;
        return;
      }
      drawControls();
    });
  }

  /** Moves, and keeps the search unless `next` has another. @param {Place} next */
  function go(next) {
    place = { contains: place.contains, ...next };
    remember(linkTo(place));
    refresh();
  }

  refresh();
  return {
    element: card("Records", [finders(place, go), problem, list, status], buttons),
    refresh,
    showNewest: () => place.follow || go({}),
  };
}
