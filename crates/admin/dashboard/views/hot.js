// The top tens: streams by write rate and by size, and groups by lag.

import { get } from "../api/client.js";
import { samplesOf } from "../metrics/monitor.js";
import { named } from "../metrics/prometheus.js";
import { h } from "../ui/dom.js";
import { bytes, count, short } from "../ui/format.js";
import { live } from "../ui/live.js";
import { bar, card, empty, groupLink, streamLink } from "../ui/widgets.js";

/** @import { Hottest } from "../api/types.js" */

const TOP = 10;

/**
 * @param {[name: string, value: number][]} entries
 * @param {(name: string) => Node} linkTo
 * @param {(value: number) => string} format
 * @param {string} otherwise What to say if there are none.
 */
function ranking(entries, linkTo, format, otherwise) {
  const top = entries.toSorted(([, one], [, other]) => other - one).slice(0, TOP);
  if (top.length === 0) return empty(otherwise);
  const rows = top.map(([name, value]) =>
    h(
      "li",
      { "data-key": name },
      linkTo(name),
      bar(value, top[0][1]),
      h("span", {}, format(value)),
    ),
  );
  return h("ol", { class: "ranking" }, rows);
}

/** @param {AbortSignal} signal */
export function hotCards(signal) {
  /** @type {Promise<Hottest> | undefined} */
  let asking;
  /** One request serves both cards. */
  function load() {
    asking ??= get("/overview", signal).finally(() => {
      asking = undefined;
    });
    return asking;
  }
  const busiest = live(signal, load, ({ topicsByWriteRate }) =>
    ranking(
      topicsByWriteRate.map((item) => [item.topic, item.recordsPerSecond]),
      streamLink,
      short,
      "Nothing was appended lately.",
    ),
  );
  const largest = live(signal, load, ({ topicsBySize }) =>
    ranking(
      topicsBySize.map((item) => [item.topic, item.storedBytes]),
      streamLink,
      bytes,
      "No records have been checkpointed.",
    ),
  );
  return [
    card("Busiest streams", busiest.element, "records/s"),
    card("Largest streams", largest.element, "at the last checkpoint"),
  ];
}

/** @param {import("../metrics/monitor.js").Watched[]} nodes */
export function laggards(nodes) {
  const lags = named(samplesOf(nodes), "pico_group_lag_records");
  return ranking(
    lags.map(({ labels, value }) => [labels.group, value]),
    groupLink,
    count,
    "No node reports lag for any group.",
  );
}
