// A month's bill for the bucket, if the nodes went on as they have for long enough to tell.

import { duration, nodeNames } from "../ui/format.js";
import { stored } from "../ui/storage.js";
import { isSteady, samplesOf } from "./monitor.js";
import { sum } from "./prometheus.js";

/** @import { Seen, Watched } from "./monitor.js" */
/** @typedef {Record<string, number>} Prices Dollars for a GiB-month, or for 1,000 requests. */
/** @typedef {{perSecond: Record<string, number>, basis: string}} Usage Requests, by kind. */

const MONTH_SECONDS = 730 * 3600;
/** Until then, the requests with which a node starts weigh too much in its mean. */
const LIFETIME_MIN_SECONDS = 3600;
/** A node's mean counts if the cluster has had the same members for this much of its life. */
const SETTLED_SHARE = 0.9;
/** Long enough for several checkpoints, and rounds of upkeep. */
const WATCHED_MIN_SECONDS = 120;
const CHANGES_OF_MEMBERS = ["joined", "failed", "stopped", "restored"];

export const REQUEST_KINDS = ["put", "list", "get", "head", "delete"];

/** @type {Prices} */
export const S3_STANDARD = {
  storage: 0.023,
  put: 0.005,
  list: 0.005,
  get: 0.0004,
  head: 0.0004,
  delete: 0,
};

const saved = stored("localStorage", "pico.prices");

export function loadPrices() {
  const prices = { ...S3_STANDARD };
  for (const [kind, text] of new URLSearchParams(saved.get() ?? "")) {
    if (Number.isFinite(Number(text)) && Number(text) >= 0) prices[kind] = Number(text);
  }
  return prices;
}

/** @param {Record<string, string>} prices As they were typed. Those left out are S3's. */
export const savePrices = (prices) => saved.set(new URLSearchParams(prices).toString());

/** @param {Watched[]} nodes One, or none. */
const uptimeOf = (nodes) => sum(samplesOf(nodes), "pico_uptime_seconds");

/**
 * The nodes' requests a second, each since it was as in `baseline`, or else since it started.
 *
 * @param {Watched[]} nodes
 * @param {Watched[]} baseline
 */
function meanRates(nodes, baseline) {
  const perSecond = Object.fromEntries(REQUEST_KINDS.map((kind) => [kind, 0]));
  for (const node of nodes) {
    const before = baseline.filter(({ nodeEpoch }) => nodeEpoch === node.nodeEpoch);
    for (const kind of REQUEST_KINDS) {
      const [now, then] = [[node], before].map((it) =>
        sum(samplesOf(it), "pico_bucket_request_duration_seconds_count", (of) => of.kind === kind),
      );
      perSecond[kind] += (now - then) / (uptimeOf([node]) - uptimeOf(before));
    }
  }
  return perSecond;
}

/**
 * Whether the nodes' means since they started are those of the cluster as it is now. A node that has
 * gone took its counts with it, and the others had less to do before.
 *
 * @param {Seen} seen
 */
function isSettled({ nodes, events, keepsHistory }) {
  const uptimes = nodes.map((node) => uptimeOf([node]));
  const change = events.find(({ kind }) => CHANGES_OF_MEMBERS.includes(kind)) ?? events.at(-1);
  const settledSeconds = Math.min(...uptimes, (Date.now() - (change?.atMs ?? 0)) / 1000);
  const needed = Math.max(LIFETIME_MIN_SECONDS, SETTLED_SHARE * Math.max(...uptimes));
  return keepsHistory && settledSeconds >= needed;
}

/**
 * @param {Seen} seen
 * @param {Watched[]} baseline The monitor's.
 * @returns {Usage | string} The usage, or why it cannot be told.
 */
export function usageOf(seen, baseline) {
  const { nodes } = seen;
  const unsteady = nodes.filter((node) => !isSteady(node)).map(({ nodeId }) => nodeId);
  if (unsteady.length > 0) {
    return `There is no total, since the usual requests of ${nodeNames(unsteady)} are unknown.`;
  }
  if (isSettled(seen)) return { perSecond: meanRates(nodes, []), basis: "since each node started" };
  const seconds = Math.min(...nodes.map((node, at) => uptimeOf([node]) - uptimeOf([baseline[at]])));
  const [watched, needed] = [seconds, WATCHED_MIN_SECONDS].map((it) => duration(it * 1000));
  if (seconds < WATCHED_MIN_SECONDS) {
    return `The cluster is new, or its nodes have changed. A total needs ${needed} of their requests, and this tab has seen ${seconds} s.`;
  }
  return { perSecond: meanRates(nodes, baseline), basis: `of the last ${watched}` };
}

/**
 * @param {number} storedBytes
 * @param {Prices} prices
 */
export const storageCostOf = (storedBytes, prices) => (storedBytes / 2 ** 30) * prices.storage;

/**
 * @param {Usage} usage
 * @param {Prices} prices
 */
export function requestCostsOf(usage, prices) {
  return REQUEST_KINDS.map((kind) => {
    const perSecond = usage.perSecond[kind];
    const perMonth = perSecond * MONTH_SECONDS;
    return { kind, perSecond, perMonth, cost: (perMonth / 1000) * prices[kind] };
  });
}
