// A month's bill for the bucket, if each node went on as it has since it started.

import { stored } from "../ui/storage.js";
import { samplesOf } from "./monitor.js";
import { sum } from "./prometheus.js";

/** @import { Watched } from "./monitor.js" */
/** @typedef {Record<string, number>} Prices Dollars for a GiB-month, or for 1,000 requests. */

const MONTH_SECONDS = 730 * 3600;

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

/**
 * @param {Watched[]} nodes
 * @param {number} storedBytes
 * @param {Prices} prices
 */
export function billOf(nodes, storedBytes, prices) {
  const perNode = nodes.map((node) => samplesOf([node]));
  const requests = REQUEST_KINDS.map((kind) => {
    let perSecond = 0;
    for (const samples of perNode) {
      const made = sum(
        samples,
        "pico_bucket_request_duration_seconds_count",
        (labels) => labels.kind === kind,
      );
      perSecond += made / Math.max(1, sum(samples, "pico_uptime_seconds"));
    }
    const perMonth = perSecond * MONTH_SECONDS;
    return { kind, perSecond, perMonth, cost: (perMonth / 1000) * prices[kind] };
  });
  const requestCost = requests.reduce((total, { cost }) => total + cost, 0);
  const storageCost = (storedBytes / 2 ** 30) * prices.storage;
  return { requests, requestCost, storageCost, total: requestCost + storageCost };
}
