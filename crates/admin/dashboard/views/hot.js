// The top tens: streams by write rate and by size.

import { get } from "../api/client.js";
import { sharing } from "../api/poll.js";
import { bytes, nodeNames, short } from "../ui/format.js";
import { live } from "../ui/live.js";
import { ranking } from "../ui/ranking.js";
import { mayNot } from "../ui/rights.js";
import { card, empty, notice, streamLink } from "../ui/widgets.js";

/** @import { Hottest } from "../api/types.js" */

const NONE_IN_SCOPE = "None of them is within this token's scope.";

/** @param {Hottest} hottest */
function busiest({ topicsByWriteRate, silentNodes, restricted }) {
  const isPartial = silentNodes.length > 0;
  const none = `Nothing was appended lately${isPartial ? " at the other nodes" : ""}.`;
  return [
    isPartial && notice("warn", `This leaves out ${nodeNames(silentNodes)}, which gave no answer.`),
    ranking(
      topicsByWriteRate.map((item) => [item.topic, item.recordsPerSecond]),
      streamLink,
      short,
      restricted ? NONE_IN_SCOPE : none,
    ),
    restricted && mayNot("see every stream"),
  ];
}

/** @param {Hottest} hottest */
function largest({ topicsBySize, restricted }) {
  if (!topicsBySize) return empty("Unknown while the metadata database is away.");
  return [
    ranking(
      topicsBySize.map((item) => [item.topic, item.storedBytes]),
      streamLink,
      bytes,
      restricted ? NONE_IN_SCOPE : "No records have been checkpointed.",
    ),
    restricted && mayNot("see every stream"),
  ];
}

/** @param {AbortSignal} signal */
export function hotCards(signal) {
  const load = sharing(() => get("/overview", signal));
  return [
    card("Busiest streams", live(signal, load, busiest).element, "records/s"),
    card("Largest streams", live(signal, load, largest).element, "at the last checkpoint"),
  ];
}
