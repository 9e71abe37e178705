// What is moving between nodes, and the last joins, failures and moves.

import { get } from "../api/client.js";
import { h, patch } from "../ui/dom.js";
import { count, dateTime, moment, nodeName, plural } from "../ui/format.js";
import { live, outcome } from "../ui/live.js";
import { button, card, empty, streamLink } from "../ui/widgets.js";

/** @import { ClusterEvent, Move, Page, Transfer } from "../api/types.js" */
/** @import { Seen } from "../metrics/monitor.js" */
/** @import { Child } from "../ui/dom.js" */

/** How many events are shown at first, and how many moving partitions are named. */
const FEW = 6;

/** @param {Move} move */
const ends = ({ fromNode, toNode }) =>
  `${fromNode === null ? "" : `from ${nodeName(fromNode)} `}to ${nodeName(toNode)}`;

/** @param {ClusterEvent} event */
function describe(event) {
  switch (event.kind) {
    case "moved": {
      const shards = event.shards > 0 && plural(event.shards, "shard");
      const pins = event.pins > 0 && plural(event.pins, "pinned partition");
      return `${[shards, pins].filter(Boolean).join(" and ")} moved ${ends(event)}`;
    }
    case "weighted":
      return `Node ${event.nodeId} was given a weight of ${count(event.slots)}`;
    case "draining":
      return `Node ${event.nodeId} began to drain`;
    case "dismissed":
      return `Node ${event.nodeId} was dismissed`;
    case "restored":
      return "The cluster was restored from its bucket";
    default:
      return `Node ${event.nodeId} ${event.kind}`;
  }
}

/** @param {Page<Transfer>} page */
function underWay({ items, next }) {
  /** @type {Map<string, number>} */
  const shards = new Map();
  for (const move of items.filter(({ log }) => !log)) {
    shards.set(ends(move), (shards.get(ends(move)) ?? 0) + 1);
  }
  const pins = items.flatMap(({ log, ...move }) => (log ? [{ ...log, ...move }] : []));
  /** @type {Child[]} */
  const lines = [
    ...[...shards].map(([where, total]) => `Moving ${plural(total, "shard")} ${where}`),
    ...pins
      .slice(0, FEW)
      .map((pin) => [`Moving ${ends(pin)}: `, streamLink(pin.topic, { partition: pin.partition })]),
  ];
  if (next || pins.length > FEW) lines.push("More is moving");
  const rows = lines.map((line) => h("li", {}, h("strong", {}, "now"), h("div", {}, line)));
  return rows.length > 0 && h("ul", { class: "events" }, rows);
}

/** @param {ClusterEvent} event */
function eventRow(event) {
  return h(
    "li",
    {},
    h("time", { class: "muted", title: dateTime(event.atMs) }, moment(event.atMs)),
    h("div", { class: event.kind === "failed" && "failure" }, describe(event)),
  );
}

/** @param {import("../main.js").Context} context */
export function historyCard({ signal, monitor }) {
  const past = h("div");
  let showsAll = false;
  function toggle() {
    showsAll = !showsAll;
    redraw();
  }
  /** @param {Seen} seen */
  function draw({ events, keepsHistory }) {
    if (!keepsHistory) return empty("No history is kept until the format level is 2.");
    if (events.length === 0) return empty("Nothing has happened since the format level rose to 2.");
    const label = showsAll ? "Show fewer" : `Show all ${events.length}`;
    return [
      h("ol", { class: "events" }, events.slice(0, showsAll ? undefined : FEW).map(eventRow)),
      events.length > FEW && h("footer", { class: "row" }, button(label, toggle)),
    ];
  }
  const redraw = () => patch(past, outcome(monitor, draw));
  monitor.watch(signal, redraw);
  const moving = live(signal, () => get("/transfers", signal, { limit: 1000 }), underWay);
  return card("History", [moving.element, past], "joins, failures and moves");
}
