// A stream's records, with the controls that move through them. The link follows each move.

import { statusOf } from "../api/client.js";
import { h, patch } from "../ui/dom.js";
import { currentLink, link, remember, wholeNumber } from "../ui/links.js";
import { failure } from "../ui/live.js";
import { card } from "../ui/widgets.js";
import { finders, pagingButtons } from "./controls.js";
import { showFollowed } from "./follow.js";
import { showPage } from "./page.js";
import { getFrom } from "./reader.js";
import { recordRow } from "./row.js";
import { showSearch } from "./search.js";

/** @import { StreamRecord } from "../api/types.js" */
/** @import { Child } from "../ui/dom.js" */
/** @import { Place, Read, Source } from "./reader.js" */

/**
 * What a way of showing records (a page, following or a search) gets to work with.
 *
 * @typedef {object} Scene
 * @property {AbortSignal} signal Aborts at the next move, after which nothing more is said.
 * @property {Source} source
 * @property {Place} place
 * @property {HTMLElement} list
 * @property {(record: StreamRecord, partition?: number, isLabelled?: boolean) => HTMLDetailsElement} row
 * @property {(place: Place) => string} linkTo
 * @property {(...text: Child[]) => void} say Sets the line above the list.
 * @property {(error: unknown) => void} report Shows a failure, or with none clears it.
 * @property {(page: Read) => void} onPage Tells the buttons where the list stands.
 * @property {() => void} focusControls
 * @property {() => void} refresh
 */

/**
 * @param {URLSearchParams} params
 * @returns {Place}
 */
function placeOf(params) {
  return {
    offset: wholeNumber(params.get("offset")),
    open: params.get("open") === "true" || undefined,
    time: wholeNumber(params.get("time")),
    follow: params.get("follow") === "true" || undefined,
    contains: params.get("contains") || undefined,
  };
}

/**
 * @param {AbortSignal} viewSignal
 * @param {Source} source
 * @param {() => void} onMissing Called when the stream may have been deleted.
 */
export function recordsCard(viewSignal, source, onMissing) {
  const buttons = h("div", { class: "row" });
  const list = h("div");
  const problem = h("div");
  const status = h("div", { class: "row status", role: "status" });
  const controls = finders(go);
  let place = placeOf(currentLink().params);
  let showing = new AbortController();

  /** @type {(where: Place, partition?: number) => string} */
  const linkTo = (where, partition = source.partition) =>
    link("stream", { name: source.stream, partition, ...where });

  /** @type {Scene["row"]} */
  function row(record, partition = source.partition, isLabelled = false) {
    return recordRow(record, {
      partition: isLabelled ? partition : undefined,
      href: linkTo({ offset: record.offset, open: true }, partition),
      loadWhole: () => getFrom({ ...source, partition }, `records/${record.offset}`, viewSignal),
    });
  }

  function refresh() {
    showing.abort();
    showing = new AbortController();
    const signal = AbortSignal.any([viewSignal, showing.signal]);
    list.className = "records";
    problem.replaceChildren();
    patch(buttons, pagingButtons(place, undefined, go));
    controls.search.value = place.contains ?? "";
    const show = place.follow ? showFollowed : place.contains ? showSearch : showPage;
    show({
      signal,
      source,
      place,
      list,
      row,
      linkTo,
      refresh,
      say: (...text) => signal.aborted || patch(status, text),
      onPage: (page) => patch(buttons, pagingButtons(place, page, go)),
      focusControls: () =>
        [...buttons.querySelectorAll("button")].at(-1)?.focus({ preventScroll: true }),
      report(error) {
        if (signal.aborted) return;
        patch(problem, !!error && failure(error));
        if (statusOf(error) === 404 || statusOf(error) === 410) onMissing();
      },
    });
  }

  /** @param {Place} next */
  function go(next) {
    place = next;
    // The list of partitions keeps its page in the link too.
    const page = currentLink().params.get("page");
    remember(link("stream", { name: source.stream, partition: source.partition, ...place, page }));
    refresh();
  }

  refresh();
  return {
    element: card("Records", [controls.element, problem, status, list], buttons),
    /** After a change to the stream. Following finds out by itself. */
    refresh: () => place.follow || refresh(),
    showNewest: () => place.follow || go({}),
  };
}
