// A part of the page that keeps itself up to date, and fails on its own.

import { statusOf } from "../api/client.js";
import { poll } from "../api/poll.js";
import { h, patch } from "./dom.js";
import { clock, sentence } from "./format.js";
import { currentLink, setParam } from "./links.js";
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
 * The page that the last of `cursors` leads to. If that has become empty, or the cursor is no good,
 * it is the nearest page before it.
 *
 * @template T
 * @param {(cursor: string | undefined) => Promise<Page<T>>} load
 * @param {string[]} cursors
 * @returns {Promise<Page<T> & {cursors: string[]}>}
 */
async function nearestPage(load, cursors) {
  try {
    let page = await load(cursors.at(-1));
    while (page.items.length === 0 && page.next) page = await load(page.next);
    if (page.items.length > 0 || cursors.length === 0) return { ...page, cursors };
  } catch (error) {
    if (statusOf(error) !== 400 || cursors.length === 0) throw error;
  }
  return nearestPage(load, cursors.slice(0, -1));
}

/**
 * The same for a list, a page at a time. Cursors only lead forwards, so it keeps those behind it,
 * in the link. `draw` gets no items only if the whole list is empty.
 *
 * @template T
 * @param {AbortSignal} signal
 * @param {(cursor: string | undefined) => Promise<Page<T>>} load
 * @param {(items: T[]) => Child} draw
 * @param {string} param Its name in the link. Each list of a view needs its own.
 */
export function livePages(signal, load, draw, param = "page") {
  let wanted = currentLink().params.get(param)?.split(".") ?? [];
  /** @param {string[]} cursors */
  function keep(cursors) {
    wanted = cursors;
    if (!signal.aborted) setParam(param, cursors.join("."));
  }
  /** @param {string[]} cursors */
  function turnTo(cursors) {
    keep(cursors);
    list.refresh();
  }
  async function loadWanted() {
    const asked = wanted;
    const page = await nearestPage(load, asked);
    if (asked === wanted && page.cursors !== asked) keep(page.cursors);
    return page;
  }
  const list = live(signal, loadWanted, ({ cursors, items, next }) => [
    draw(items),
    (cursors.length > 0 || next) &&
      h(
        "footer",
        { class: "row" },
        `Page ${cursors.length + 1}`,
        button("Previous", () => turnTo(cursors.slice(0, -1)), { isOff: cursors.length === 0 }),
        button("Next", () => turnTo([...cursors, next ?? ""]), { isOff: !next }),
      ),
  ]);
  return list;
}
