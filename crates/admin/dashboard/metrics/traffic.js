// What the charts show of one interval.

import { named, quantile, sum } from "./prometheus.js";

/** @import { Sample } from "./prometheus.js" */
/** @typedef {ReturnType<typeof trafficOf> & {sinceMs: number, atMs: number}} Point */

/** @param {Sample[]} rates Of every node, per second. */
export function trafficOf(rates) {
  // The dashboard's own requests are not traffic, and a follower's wait is not latency.
  const clients = rates.filter(({ labels }) => labels.protocol !== "admin");
  const timed = named(clients, "pico_request_duration_seconds_bucket").filter(
    ({ labels }) => labels.operation !== "follow",
  );
  const [p50Ms, p99Ms] = [0.5, 0.99].map((fraction) => {
    const seconds = quantile(timed, fraction);
    return seconds === null ? null : seconds * 1000;
  });
  /** @param {string} whose */
  const errors = (whose) =>
    sum(clients, "pico_request_errors_total", ({ fault }) => fault === whose);
  return {
    appendedRecords: sum(clients, "pico_appended_records_total"),
    appendedBytes: sum(clients, "pico_appended_bytes_total"),
    reads: sum(clients, "pico_requests_total", ({ operation }) =>
      ["read", "follow"].includes(operation),
    ),
    readBytes: sum(clients, "pico_read_bytes_total"),
    p50Ms,
    p99Ms,
    serverErrors: errors("server"),
    clientErrors: errors("client"),
  };
}
