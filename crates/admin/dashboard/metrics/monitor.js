// Watches the cluster for as long as the user is signed in, whichever view is open.

import { get, statusOf } from "../api/client.js";
import { poll } from "../api/poll.js";
import { rightsTo } from "../api/rights.js";
import { named, parse, rates } from "./prometheus.js";
import { trafficOf } from "./traffic.js";

/** @import { Rights } from "../api/rights.js" */
/** @import { ClusterEvent, ClusterNode, FailedNode, StoreState } from "../api/types.js" */
/** @import { Scrape } from "./prometheus.js" */
/** @import { Point } from "./traffic.js" */

/**
 * @typedef {object} Report What a node said of itself.
 * @property {Scrape} [scrape] There is none if it is fenced or silent.
 * @property {unknown} [silence] The error in place of a scrape.
 * @property {number} scrapedAtMs
 * @property {StoreState[]} failingStores
 */
/** @typedef {ClusterNode & Report} Watched */

/**
 * @typedef {object} Seen The cluster, in one round.
 * @property {Watched[]} nodes
 * @property {FailedNode[]} failed
 * @property {ClusterEvent[]} events Newest first.
 * @property {boolean} keepsHistory Below format level 2, `failed` and `events` stay empty.
 * @property {boolean} isCurrent False if the node that answered is cut off from the database.
 * @property {Rights} rights
 */

export const HISTORY_MS = 120_000;
const PAUSE_MS = 2000;
/** A longer interval is left as a gap in the charts, not drawn as its average. */
const INTERVAL_MAX_MS = 20_000;

/**
 * What the metrics say of the stores, for a node of a version that gives no causes.
 *
 * @param {Scrape} scrape
 * @returns {StoreState[]}
 */
const storesIn = (scrape) =>
  named(scrape.values(), "pico_store_failing").map(({ labels, value }) => {
    return { store: labels.store, failing: value > 0, cause: null };
  });

/**
 * @param {ClusterNode} node
 * @param {AbortSignal} signal
 * @returns {Promise<Report>}
 */
async function reportOf({ nodeId, fenced }, signal) {
  const nothing = { scrapedAtMs: 0, failingStores: [] };
  if (fenced) return nothing;
  const probing = get(`/nodes/${nodeId}/stores`, signal).catch(() => undefined);
  try {
    const scrape = parse(await get(`/nodes/${nodeId}/metrics`, signal));
    const scrapedAtMs = performance.now();
    /** @type {StoreState[]} */
    const stores = (await probing)?.stores ?? storesIn(scrape);
    return { scrape, scrapedAtMs, failingStores: stores.filter(({ failing }) => failing) };
  } catch (silence) {
    return { ...nothing, silence };
  }
}

/**
 * @param {AbortSignal} signal
 * @returns {Promise<Seen>}
 */
async function look(signal) {
  const [list, history, rights] = await Promise.all([
    get("/nodes", signal, { limit: 1000 }),
    get("/history", signal),
    rightsTo(),
  ]);
  /** @param {ClusterNode} node */
  const watched = async (node) => ({ ...node, ...(await reportOf(node, signal)) });
  return {
    nodes: await Promise.all(list.items.map(watched)),
    failed: list.failed ?? [],
    events: history.items,
    keepsHistory: history.kept,
    isCurrent: list.current,
    rights,
  };
}

/** Whether a node reports, and is working as usual. @param {Watched} node */
export const isSteady = ({ scrape, failingStores }) => !!scrape && failingStores.length === 0;

export class Monitor {
  /** @type {Seen | undefined} */
  value;
  loadedAtMs = 0;
  /** @type {unknown} Why the last round failed, if it did. */
  error;
  /** @type {Point[]} */
  points = [];
  /** @type {Watched[]} The present nodes, as they were when all were first seen steady together. */
  baseline = [];
  /** Asks for the next round at once. */
  refresh = () => {};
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
    this.refresh = poll(signal, PAUSE_MS, async () => {
      // A token's scope never changes, so a refusal is final.
      if (statusOf(this.error) === 403) return;
      try {
        const seen = await look(signal);
        const atMs = Date.now();
        this.#addPoint(seen.nodes, atMs);
        this.#keepBaseline(seen.nodes);
        [this.value, this.loadedAtMs, this.error] = [seen, atMs, undefined];
      } catch (error) {
        this.error = error;
      }
      this.#changes.dispatchEvent(new Event("change"));
    });
  }

  /**
   * @param {Watched[]} nodes
   * @param {number} atMs
   */
  #addPoint(nodes, atMs) {
    const sinceMs = this.loadedAtMs;
    const rises = nodes.flatMap(({ nodeEpoch, scrape, scrapedAtMs }) => {
      // A node that restarts has a new epoch, and begins its counts again.
      const before = this.value?.nodes.find((node) => node.nodeEpoch === nodeEpoch);
      if (!scrape || !before?.scrape) return [];
      return rates(before.scrape, scrape, (scrapedAtMs - before.scrapedAtMs) / 1000);
    });
    this.points = this.points.filter((point) => point.atMs > atMs - HISTORY_MS);
    if (rises.length > 0 && atMs > sinceMs && atMs - sinceMs < INTERVAL_MAX_MS) {
      this.points.push({ ...trafficOf(rises), sinceMs, atMs });
    }
  }

  /** @param {Watched[]} nodes */
  #keepBaseline(nodes) {
    const [then, now] = [this.baseline, nodes].map((it) => it.map((node) => node.nodeEpoch).join());
    if (!nodes.every(isSteady)) this.baseline = [];
    else if (then !== now) this.baseline = nodes;
  }
}

/**
 * @param {Watched[]} nodes
 * @returns What they last reported, all together.
 */
export const samplesOf = (nodes) => nodes.flatMap(({ scrape }) => [...(scrape?.values() ?? [])]);
