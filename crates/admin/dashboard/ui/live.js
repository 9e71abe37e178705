// A part of the page that keeps itself up to date, and fails on its own.

import { statusOf } from "../api/client.js";
import { poll } from "../api/poll.js";
import { h, patch } from "./dom.js";
import { clock, sentence } from "./format.js";
import { button, empty, notice } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { Page } from "../api/types.js" */

const PAUSE_MS = 3000;

/** @param {unknown} error */
export function failure(error) {
  return statusOf(error) === 403
    ? notice("plain", h("strong", {}, "Not allowed. "), sentence(error))
    : notice("bad", sentence(error));
}

/**
 * Draws the last value that was loaded, and says so if it is stale.
 *
 * @template T
 * @param {{value?: T, loadedAtMs: number, error?: unknown}} state
 * @param {(value: T) => Child} draw
 */
export function outcome({ value, loadedAtMs, error }, draw) {
  if (value === undefined) return error ? failure(error) : empty("Loading…");
  return [
    !!error &&
      notice("warn", sentence(error), ` This is as of ${clock(loadedAtMs)}; trying again.`),
    h("div", { class: error ? "stale" : null }, draw(value)),
  ];
}

/**
 * @template T
 * @param {AbortSignal} signal
 * @param {() => Promise<T>} load
 * @param {(value: T) => Child} draw
 */
export function live(signal, load, draw) {
  const element = h("div", {}, empty("Loading…"));
  /** @type {{value?: T, loadedAtMs: number, error?: unknown}} */
  let state = { loadedAtMs: 0 };
  const redraw = () => patch(element, outcome(state, draw));
  const refresh = poll(signal, PAUSE_MS, async () => {
    try {
      state = { value: await load(), loadedAtMs: Date.now() };
    } catch (error) {
      // What is gone or forbidden is not merely stale.
      const isFinal = statusOf(error) === 403 || statusOf(error) === 404;
      state = { ...state, value: isFinal ? undefined : state.value, error };
    }
    if (!signal.aborted) redraw();
  });
  return { element, refresh, redraw };
}

/**
 * The same for a list, a page at a time. Cursors only lead forwards, so it keeps those behind it.
 *
 * @template T
 * @param {AbortSignal} signal
 * @param {(cursor: string | undefined) => Promise<Page<T>>} load
 * @param {(items: T[]) => Child} draw
 */
export function livePages(signal, load, draw) {
  /** @type {string[]} */
  let wanted = [];
  /** @param {string[]} cursors */
  function turnTo(cursors) {
    wanted = cursors;
    list.refresh();
  }
  const list = live(
    signal,
    async () => ({ cursors: wanted, ...(await load(wanted.at(-1))) }),
    ({ cursors, items, next }) => [
      draw(items),
      (cursors.length > 0 || next) &&
        h(
          "footer",
          { class: "row" },
          `Page ${cursors.length + 1}`,
          button("Previous", () => turnTo(cursors.slice(0, -1)), { isOff: cursors.length === 0 }),
          button("Next", () => turnTo([...cursors, next ?? ""]), { isOff: !next }),
        ),
    ],
  );
  return list;
}
