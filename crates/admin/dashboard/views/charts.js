// The overview's four charts, summed over the nodes.

import { chart } from "../ui/chart.js";
import { h } from "../ui/dom.js";
import { bytes, duration, nodeNames, short } from "../ui/format.js";
import { card, notice } from "../ui/widgets.js";

/**
 * @param {import("../metrics/monitor.js").Monitor} monitor
 * @param {import("../metrics/monitor.js").Watched[]} nodes
 */
export function charts({ points, loadedAtMs: nowMs }, nodes) {
  const last = points.find(({ atMs }) => atMs === nowMs);
  const silent = nodes.filter((node) => !node.fenced && !node.scrape).map(({ nodeId }) => nodeId);
  const appends = chart(points, nowMs, {
    format: short,
    series: [{ label: "records/s", tone: "indigo", of: (point) => point.appendedRecords }],
  });
  const reads = chart(points, nowMs, {
    format: (size) => `${bytes(size)}/s`,
    base: 1024,
    series: [{ label: "", tone: "teal", of: (point) => point.readBytes }],
  });
  const latency = chart(points, nowMs, {
    format: duration,
    series: [
      { label: "p50", tone: "indigo", of: (point) => point.p50Ms },
      { label: "p99", tone: "warn", of: (point) => point.p99Ms },
    ],
  });
  const errors = chart(points, nowMs, {
    format: short,
    series: [
      { label: "server", tone: "bad", of: (point) => point.serverErrors },
      { label: "client", tone: "plain", of: (point) => point.clientErrors },
    ],
  });
  const cards = h(
    "div",
    { class: "columns four" },
    card("Appends", appends, last && `${bytes(last.appendedBytes)}/s`),
    card("Reads", reads, last && `${short(last.reads)} requests/s`),
    card("Latency", latency, "without live reads"),
    card("Errors", errors, "per second"),
  );
  const gap = `The charts leave out ${nodeNames(silent)}, which gave no answer.`;
  return [silent.length > 0 && notice("warn", gap), cards];
}
