// Consumer groups, with how far behind each is.

import { get } from "../api/client.js";
import { rightsTo } from "../api/rights.js";
import { h } from "../ui/dom.js";
import { count, nodeName, plural } from "../ui/format.js";
import { live } from "../ui/live.js";
import { ranking } from "../ui/ranking.js";
import { mayNot, scopedList } from "../ui/rights.js";
import { prefixSearch } from "../ui/search.js";
import { badge, bar, card, empty, groupLink, heading, table } from "../ui/widgets.js";

/** @import { Group, Lag, Page } from "../api/types.js" */

const PAGE_SIZE = 20;
/** The most that the API lists at once. */
const RANKED_MAX = 1000;

/** @type {Record<Lag["omits"][number], string>} */
const OMISSIONS = {
  hidden: "This token may not read all of its streams.",
  excess: "It has too many partitions to count them all.",
  recent: "A node did not answer, so the newest records may be missing.",
};

/** @param {Group} group */
export function groupState({ state }) {
  if (state.endsWith("Rebalance")) return badge("rebalancing", "warn");
  return badge(state.toLowerCase(), state === "Stable" ? "good" : "plain");
}

/** A lower bound of 0 tells nothing. @param {Lag} lag */
export function lagText({ records, omits }) {
  if (records !== null && omits.length === 0) return count(records);
  return records ? `≥ ${count(records)}` : "unknown";
}

/** What a reader has to know to trust the figure. @param {Lag} lag */
export function lagNotes({ records, uncommittedPartitions, omits }) {
  const notes = omits.map((omission) => OMISSIONS[omission]);
  if (records === null && omits.length === 0) notes.push("It has committed no offsets.");
  if (uncommittedPartitions > 0)
    notes.push(`It has no commit in ${plural(uncommittedPartitions, "partition")}.`);
  return notes.length > 0 && h("p", { class: "remark" }, notes.join(" "));
}

/** @param {Group[]} groups */
function groupTable(groups) {
  const most = Math.max(...groups.map(({ lag }) => lag.records ?? 0));
  return table(groups, (group) => group.groupId, [
    ["Group", "wide", ({ groupId, lag }) => [groupLink(groupId), lagNotes(lag)]],
    ["State", "", groupState],
    ["Members", "number extra", (group) => count(group.members)],
    ["Coordinator", "extra", (group) => nodeName(group.coordinatorNodeId)],
    ["Behind", "extra", ({ lag }) => bar(lag.records ?? 0, most)],
    ["Lag", "number", ({ lag }) => lagText(lag)],
  ]);
}

/**
 * @param {Page<Group>} page
 * @param {boolean} seesAll Whether the token may see every group.
 */
function laggards({ items, next }, seesAll) {
  const lags = new Map(items.map(({ groupId, lag }) => [groupId, lag]));
  const behind = items.filter(({ lag }) => lag.records);
  const unknown = items.filter(({ lag }) => lagText(lag) === "unknown").length;
  const caveats = [
    !seesAll && mayNot("see every group"),
    unknown > 0 && h("p", {}, `The lag of ${plural(unknown, "group")} is unknown.`),
    next && h("p", {}, `Only the first ${plural(items.length, "group")} by id are compared.`),
  ].filter(Boolean);
  return [
    ranking(
      behind.map(({ groupId, lag }) => [groupId, lag.records ?? 0]),
      groupLink,
      (_, id) => lagText(/** @type {Lag} */ (lags.get(id))),
      caveats.length > 0 ? "No group is known to be behind." : "No group is behind.",
    ),
    caveats.length > 0 && h("footer", {}, caveats),
  ];
}

/** The overview's ranking. @param {AbortSignal} signal */
export function laggardsCard(signal) {
  const load = () =>
    Promise.all([get("/groups", signal, { lag: true, limit: RANKED_MAX }), rightsTo()]);
  const list = live(signal, load, ([page, rights]) =>
    laggards(page, rights.mayAll("describe_group")),
  );
  return card("Groups furthest behind", list.element, "records");
}

/** @param {import("../main.js").Context} context */
export function groupsView({ params, signal }) {
  const prefix = params.get("prefix") ?? "";
  const none = prefix
    ? "No group's id begins with that."
    : "No consumer groups yet. One appears when a consumer joins it or commits an offset.";
  const list = scopedList(signal, {
    load: (cursor) => get("/groups", signal, { prefix, lag: true, limit: PAGE_SIZE, cursor }),
    isWhole: async () => (await rightsTo(prefix)).mayAll("describe_group"),
    noun: "group",
    draw: groupTable,
    none: () => empty(none),
  });
  return [heading("Consumer groups"), card("Groups", list.element, prefixSearch(prefix))];
}
