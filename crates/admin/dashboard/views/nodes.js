// The nodes with their shares, and what is moving between them.

import { get } from "../api/client.js";
import { samplesOf } from "../metrics/monitor.js";
import { sum } from "../metrics/prometheus.js";
import { h } from "../ui/dom.js";
import { count, duration, nodeName } from "../ui/format.js";
import { livePages } from "../ui/live.js";
import { badge, bar, card, empty, muted, name, streamLink, table } from "../ui/widgets.js";

/** @import { Transfer } from "../api/types.js" */
/** @import { Watched } from "../metrics/monitor.js" */

/** @param {Watched} node */
function state(node) {
  if (node.fenced) return badge("fenced", "bad");
  if (!node.scrape) return badge("silent", "warn");
  return badge(node.status, node.status === "ready" ? "good" : "warn");
}

/** @param {Watched[]} nodes */
export function nodeTable(nodes) {
  const placed = nodes.reduce((total, node) => total + node.placedCount, 0);
  /** @param {Watched} node */
  const share = ({ placedCount, openingCount }) =>
    h(
      "div",
      { class: "share", title: `${count(placedCount)} shards and pinned partitions` },
      bar(placedCount, placed),
      `${count((100 * placedCount) / (placed || 1))}%`,
      openingCount > 0 && muted(`+${count(openingCount)} arriving`),
    );
  /** @type {(metric: string, format: (value: number) => string) => (node: Watched) => string} */
  const gauge = (metric, format) => (node) =>
    node.scrape ? format(sum(samplesOf([node]), metric)) : "–";
  return table(nodes, (node) => node.nodeEpoch, [
    ["Node", "", (node) => [h("strong", {}, node.nodeId), node.local && muted(" (this)")]],
    ["State", "", state],
    ["Address", "wide extra", (node) => name(node.advertisedAddress)],
    ["Share", "", share],
    ["Slots", "number extra", (node) => count(node.slots)],
    ["Loaded", "number extra", gauge("pico_loaded_streams", count)],
    ["Up", "number extra", gauge("pico_uptime_seconds", (seconds) => duration(seconds * 1000))],
  ]);
}

/** @param {Transfer[]} transfers */
function transferTable(transfers) {
  if (transfers.length === 0) return empty("Nothing is moving between nodes.");
  return table(transfers, ({ log, shard }) => shard ?? `${log?.partition} ${log?.topic}`, [
    [
      "What",
      "wide",
      ({ log, shard }) =>
        log ? streamLink(log.topic, { partition: log.partition }) : `shard ${shard}`,
    ],
    ["Move", "", ({ fromNode, toNode }) => `${nodeName(fromNode)} → ${nodeName(toNode)}`],
  ]);
}

/** @param {AbortSignal} signal */
export function transfersCard(signal) {
  const list = livePages(
    signal,
    (cursor) => get("/transfers", signal, { limit: 5, cursor }),
    transferTable,
  );
  return card("Transfers", list.element);
}
