// Watches every node's metrics for as long as the user is signed in, whichever view is open.

import { get, statusOf } from "../api/client.js";
import { poll } from "../api/poll.js";
import { parse, rates } from "./prometheus.js";
import { trafficOf } from "./traffic.js";

/** @import { ClusterNode, Page } from "../api/types.js" */
/** @import { Scrape } from "./prometheus.js" */
/** @import { Point } from "./traffic.js" */

/** @typedef {ClusterNode & {scrape?: Scrape, scrapedAtMs: number}} Watched No scrape if silent. */

export const HISTORY_MS = 120_000;
const PAUSE_MS = 2000;
/** A longer interval is left as a gap in the charts, not drawn as its average. */
const INTERVAL_MAX_MS = 20_000;

/**
 * @param {ClusterNode} node
 * @param {AbortSignal} signal
 * @returns {Promise<Watched>}
 */
async function scraped(node, signal) {
  const path = `/nodes/${node.nodeId}/metrics`;
  const scrape = node.fenced ? undefined : await get(path, signal).then(parse, () => undefined);
  return { ...node, scrape, scrapedAtMs: performance.now() };
}

export class Monitor {
  /** @type {Watched[] | undefined} The nodes, as last seen. */
  value;
  loadedAtMs = 0;
  /** @type {unknown} Why the last round failed, if it did. */
  error;
  /** @type {Point[]} */
  points = [];
  #changes = new EventTarget();

  /**
   * Calls `listener` now, and after each round.
   *
   * @param {AbortSignal} signal
   * @param {() => void} listener
   */
  watch(signal, listener) {
    this.#changes.addEventListener("change", listener, { signal });
    listener();
  }

  /** @param {AbortSignal} signal */
  run(signal) {
    poll(signal, PAUSE_MS, async () => {
      // A token's scope never changes, so a refusal is final.
      if (statusOf(this.error) === 403) return;
      try {
        /** @type {Page<ClusterNode>} */
        const { items } = await get("/nodes", signal, { limit: 1000 });
        this.#add(await Promise.all(items.map((node) => scraped(node, signal))));
      } catch (error) {
        this.error = error;
      }
      this.#changes.dispatchEvent(new Event("change"));
    });
  }

  /** @param {Watched[]} nodes */
  #add(nodes) {
    const [sinceMs, atMs] = [this.loadedAtMs, Date.now()];
    const rises = nodes.flatMap(({ nodeEpoch, scrape, scrapedAtMs }) => {
      // A node that restarts has a new epoch, and begins its counts again.
      const before = this.value?.find((node) => node.nodeEpoch === nodeEpoch);
      if (!scrape || !before?.scrape) return [];
      return rates(before.scrape, scrape, (scrapedAtMs - before.scrapedAtMs) / 1000);
    });
    this.points = this.points.filter((point) => point.atMs > atMs - HISTORY_MS);
    if (rises.length > 0 && atMs > sinceMs && atMs - sinceMs < INTERVAL_MAX_MS) {
      this.points.push({ ...trafficOf(rises), sinceMs, atMs });
    }
    [this.value, this.loadedAtMs, this.error] = [nodes, atMs, undefined];
  }
}

/**
 * @param {Watched[]} nodes
 * @returns What they last reported, all together.
 */
export const samplesOf = (nodes) => nodes.flatMap(({ scrape }) => [...(scrape?.values() ?? [])]);
