// The overview's four charts, summed over the nodes.

import { chart } from "../ui/chart.js";
import { h } from "../ui/dom.js";
import { bytes, duration, short } from "../ui/format.js";
import { card } from "../ui/widgets.js";

/** @param {import("../metrics/traffic.js").Point[]} points */
export function charts(points) {
  const last = points.at(-1);
  const appends = chart(points, {
    format: short,
    series: [{ label: "records/s", tone: "indigo", of: (point) => point.appendedRecords }],
  });
  const reads = chart(points, {
    format: (size) => `${bytes(size)}/s`,
    base: 1024,
    series: [{ label: "", tone: "teal", of: (point) => point.readBytes }],
  });
  const latency = chart(points, {
    format: duration,
    series: [
      { label: "p50", tone: "indigo", of: (point) => point.p50Ms },
      { label: "p99", tone: "warn", of: (point) => point.p99Ms },
    ],
  });
  const errors = chart(points, {
    format: short,
    series: [
      { label: "server", tone: "bad", of: (point) => point.serverErrors },
      { label: "client", tone: "plain", of: (point) => point.clientErrors },
    ],
  });
  return h(
    "div",
    { class: "columns four" },
    card("Appends", appends, last && `${bytes(last.appendedBytes)}/s`),
    card("Reads", reads, last && `${short(last.reads)} requests/s`),
    card("Latency", latency, "without live reads"),
    card("Errors", errors, "per second"),
  );
}
