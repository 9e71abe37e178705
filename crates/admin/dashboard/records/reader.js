// Finds records in a partition: a page of them, or those that keep coming. No DOM.

import { get, partitionPath } from "../api/client.js";

/** @import { Query } from "../api/client.js" */
/** @import { Bounds, RecordPage } from "../api/types.js" */

/**
 * @typedef {object} Source
 * @property {string} stream
 * @property {string} [streamId] Keeps out the records of a later stream of the same name.
 * @property {number} partition
 */

/**
 * Where to look. With nothing set, that is the newest page.
 *
 * @typedef {object} Place
 * @property {number} [offset]
 * @property {boolean} [open] Whether to open the record at `offset`.
 * @property {number} [time] In Unix milliseconds.
 * @property {boolean} [follow]
 * @property {string} [contains] Text that a value must have. Unless following, this is a search.
 */

/** @typedef {RecordPage & {offset: number, bounds: Bounds}} Read `offset` is where it began. */

export const PAGE_SIZE = 25;
export const LISTED_MAX = 200;
export const WAIT_MS = 4000;

/**
 * @param {Source} source
 * @param {string} part The end of the route, after the partition.
 * @param {AbortSignal} signal
 * @param {Query} [query]
 */
export function getFrom({ stream, streamId, partition }, part, signal, query) {
  return get(`${partitionPath(stream, partition)}/${part}`, signal, { ...query, streamId });
}

/**
 * @param {Source} source
 * @param {Place} place
 * @param {AbortSignal} signal
 * @returns {Promise<Read>}
 */
export async function readPage(source, place, signal) {
  /** @type {Bounds} */
  const bounds = await getFrom(source, "bounds", signal, { timestamp: place.time });
  const wanted = place.time === undefined ? bounds.stableOffset - PAGE_SIZE : bounds.offset;
  const offset = Math.max(
    Math.min(place.offset ?? wanted, bounds.stableOffset),
    bounds.startOffset,
  );
  const query = { offset, limit: PAGE_SIZE, value: place.contains };
  return { ...(await getFrom(source, "records", signal, query)), offset, bounds };
}

/**
 * Waits for what comes after a page. It leaps over records that were trimmed meanwhile, and over
 * those that would leave the screen before they were seen, so that it never falls behind.
 *
 * @param {Source} source
 * @param {Place} place
 * @param {{from: number, waits: boolean}} last
 * @param {AbortSignal} signal
 * @returns {Promise<Read>}
 */
export async function readOn(source, { contains }, { from, waits }, signal) {
  /** @type {Bounds} */
  const bounds = await getFrom(source, "bounds", signal);
  const offset = Math.max(
    from,
    bounds.startOffset,
    contains ? 0 : bounds.stableOffset - LISTED_MAX,
  );
  const query = { offset, limit: LISTED_MAX, value: contains, wait: waits ? WAIT_MS : 0 };
  return { ...(await getFrom(source, "records", signal, query)), offset, bounds };
}
