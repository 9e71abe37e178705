// Finds records in a partition: a page of them, or those that keep coming. No DOM.

import { get } from "../api/client.js";

/** @import { Bounds, RecordPage } from "../api/types.js" */

/**
 * Where to look. With none of the first three, that is the newest page, or the oldest of a search.
 *
 * @typedef {object} Place
 * @property {number} [offset]
 * @property {number} [time] In Unix milliseconds.
 * @property {boolean} [follow]
 * @property {string} [contains] Text that a value must have.
 */

export const PAGE_SIZE = 25;
export const FOLLOWED_MAX = 200;
const WAIT_MS = 4000;

/**
 * @param {string} path The partition's.
 * @param {Place} place
 * @param {AbortSignal} signal
 * @returns {Promise<RecordPage & {offset: number}>} With the offset at which it began to look.
 */
export async function readPage(path, place, signal) {
  /** @type {Bounds} */
  const bounds = await get(`${path}/bounds`, signal, { timestamp: place.time });
  let wanted = place.contains && !place.follow ? 0 : bounds.nextOffset - PAGE_SIZE;
  if (place.time !== undefined) wanted = bounds.offset;
  const offset = Math.min(Math.max(place.offset ?? wanted, bounds.startOffset), bounds.nextOffset);
  const query = { offset, limit: PAGE_SIZE, value: place.contains };
  return { ...(await get(`${path}/records`, signal, query)), offset };
}

/**
 * Waits for what comes after a page. It leaps over records that were trimmed meanwhile, and over
 * those that would leave the screen before they were seen, so that it never falls behind.
 *
 * @param {string} path
 * @param {Place} place
 * @param {RecordPage} last
 * @param {AbortSignal} signal
 * @returns {Promise<RecordPage & {offset: number}>}
 */
export async function readOn(path, { contains }, last, signal) {
  /** @type {Bounds} */
  const bounds = await get(`${path}/bounds`, signal);
  const earliest = Math.max(bounds.startOffset, contains ? 0 : bounds.nextOffset - FOLLOWED_MAX);
  const offset = Math.min(Math.max(last.nextOffset, earliest), bounds.nextOffset);
  const query = { offset, limit: FOLLOWED_MAX, value: contains, wait: WAIT_MS };
  return { ...(await get(`${path}/records`, signal, query)), offset };
}
