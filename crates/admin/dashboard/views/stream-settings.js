// A stream's settings, configs and attributes.

import { h } from "../ui/dom.js";
import { bytes, count, dateTime, duration, nodeName } from "../ui/format.js";
import { badge, facts, name } from "../ui/widgets.js";
import { retention } from "./streams.js";

/** @import { StreamDetail } from "../api/types.js" */

/** @param {StreamDetail} stream */
function expiry({ ttlSeconds, expiresAtMs }) {
  if (ttlSeconds !== null) return `after ${duration(ttlSeconds * 1000)} idle`;
  return expiresAtMs === null ? "never" : dateTime(expiresAtMs).slice(0, -4);
}

/** @param {StreamDetail} stream */
function state({ closed, current }) {
  if (closed) return badge("closed");
  return current ? badge("open", "good") : badge("unknown: its owner does not answer", "warn");
}

/** Parsing has rounded an integer that is too large, so such a one is marked. @param {unknown} value */
function valueText(value) {
  /** @type {(key: string, part: unknown) => unknown} */
  const marked = (_, part) =>
    Number.isInteger(part) && !Number.isSafeInteger(part) ? `about ${part}` : part;
  return typeof value === "string" ? value : JSON.stringify(value, marked);
}

/**
 * @param {string} title
 * @param {Record<string, unknown>} values
 */
function pairs(title, values) {
  const entries = Object.entries(values);
  return (
    entries.length > 0 &&
    h(
      "div",
      { class: "extras" },
      h("h3", {}, title),
      facts(entries.map(([key, value]) => [key, h("bdi", {}, valueText(value))])),
    )
  );
}

/** @param {StreamDetail} stream */
export function settings(stream) {
  const owners = stream.owners.map(({ nodeId, partitions }) =>
    stream.partitions > 1 ? `${nodeName(nodeId)} (${count(partitions)})` : nodeName(nodeId),
  );
  const main = facts([
    ["State", state(stream)],
    ["Content type", name(stream.contentType)],
    ["Partitions", count(stream.partitions)],
    ["Owners", owners.join(", ")],
    ["Stored at the last checkpoint", bytes(stream.storedBytes)],
    ["Retention", retention(stream)],
    ["Compacted by key", stream.compact ? "yes" : "no"],
    ["Expires", expiry(stream)],
    ["Kafka topic", stream.kafkaTopic ? name(stream.kafkaTopic) : "none"],
  ]);
  return [main, pairs("Attributes", stream.attributes), pairs("Configs", stream.configs)];
}
