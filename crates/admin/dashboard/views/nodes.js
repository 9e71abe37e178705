// The nodes with their shares, those that have failed, and what an operator can do to each.

import { samplesOf } from "../metrics/monitor.js";
import { sum } from "../metrics/prometheus.js";
import { h } from "../ui/dom.js";
import { count, duration, moment } from "../ui/format.js";
import { mayNot } from "../ui/rights.js";
import { badge, bar, button, muted, name, table } from "../ui/widgets.js";
import { askToDismiss, askToDrain, askToWeigh } from "./node-actions.js";

/** @import { FailedNode } from "../api/types.js" */
/** @import { Context } from "../main.js" */
/** @import { Seen, Watched } from "../metrics/monitor.js" */
/** @import { Child } from "../ui/dom.js" */
/** @typedef {Watched | FailedNode} Row A member, or a node that failed and has left. */

/**
 * @param {Row} node
 * @param {Seen} seen
 */
function state(node, { failed }) {
  if (!("status" in node) || node.fenced) {
    const failure = failed.find(({ nodeId }) => nodeId === node.nodeId);
    return badge(failure ? `failed at ${moment(failure.failedAtMs)}` : "failed", "bad");
  }
  if (!node.scrape) return badge(node.status === "joining" ? "joining" : "silent", "warn");
  if (node.failingStores.length > 0) return badge("store failing", "bad");
  if (node.drained) return badge("Drained: safe to stop", "good");
  return badge(node.status, node.status === "ready" ? "good" : "warn");
}

/**
 * @param {Watched} node
 * @param {Seen} seen
 */
function share({ placedCount, openingCount }, { nodes }) {
  const placed = nodes.reduce((total, node) => total + node.placedCount, 0);
  return h(
    "div",
    { class: "share", title: `${count(placedCount)} shards and pinned partitions` },
    bar(placedCount, placed),
    `${count((100 * placedCount) / (placed || 1))}%`,
    openingCount > 0 && muted(`+${count(openingCount)} arriving`),
  );
}

/**
 * @param {Row} node
 * @param {Seen} seen
 * @param {Context} context
 */
function actions(node, { nodes }, context) {
  if (!("status" in node)) return button("Dismiss", () => askToDismiss(context, node));
  const hasSuccessor = nodes.some((other) => other !== node && other.status === "ready");
  return [
    ["ready", "draining"].includes(node.status) &&
      button("Set weight", () => askToWeigh(context, node)),
    node.status === "ready" && hasSuccessor && button("Drain", () => askToDrain(context, node)),
  ];
}

/**
 * @param {Seen} seen
 * @param {Context} context
 */
export function nodeTable(seen, context) {
  const { nodes, failed, rights } = seen;
  const gone = failed.filter(({ nodeId }) => !nodes.some((node) => node.nodeId === nodeId));
  const rows = [...nodes, ...gone].sort((one, other) => one.nodeId - other.nodeId);
  /** @type {(cell: (node: Watched) => Child) => (node: Row) => Child} */
  const ofMember = (cell) => (node) => ("status" in node ? cell(node) : "–");
  /** @type {(metric: string, format: (value: number) => string) => (node: Row) => Child} */
  const gauge = (metric, format) =>
    ofMember((node) => (node.scrape ? format(sum(samplesOf([node]), metric)) : "–"));
  /** @param {Row} node */
  const id = (node) => [
    h("strong", {}, node.nodeId),
    "local" in node && node.local && muted(" (this)"),
  ];
  /** @type {[title: string, kind: string, cell: (node: Row) => Child][]} */
  const columns = [
    ["Node", "", id],
    ["State", "", (node) => state(node, seen)],
    ["Address", "wide extra", (node) => name(node.advertisedAddress)],
    ["Share", "extra", ofMember((node) => share(node, seen))],
    ["Weight", "number extra", ofMember((node) => count(node.slots))],
    ["Loaded", "number extra", gauge("pico_loaded_streams", count)],
    ["Up", "number extra", gauge("pico_uptime_seconds", (seconds) => duration(seconds * 1000))],
  ];
  const mayAct = rights.may("update_node_slots");
  if (mayAct) {
    /** @param {Row} node */
    const buttons = (node) => h("div", { class: "node-actions" }, actions(node, seen, context));
    columns.push(["Actions", "number", buttons]);
  }
  return [
    table(rows, (node) => node.nodeEpoch, columns),
    !mayAct && mayNot("drain or dismiss a node, or set its weight"),
  ];
}
