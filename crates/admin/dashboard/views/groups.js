// Consumer groups, with how far behind each is.

import { get, groupPath } from "../api/client.js";
import { count, nodeName } from "../ui/format.js";
import { form, input, submit } from "../ui/forms.js";
import { link } from "../ui/links.js";
import { livePages } from "../ui/live.js";
import { badge, bar, card, empty, groupLink, heading, muted, table } from "../ui/widgets.js";

/** @import { Group, GroupOffset, Page } from "../api/types.js" */
/** @typedef {Group & {lag: number | null, isLowerBound: boolean}} Row */

/** Each group on a page costs a request for its offsets, so all three are small. */
const PAGE_SIZE = 20;
const OFFSETS_MAX = 200;
const REQUESTS_IN_FLIGHT = 4;

/** @param {Group} group */
export function groupState({ state }) {
  if (state.endsWith("Rebalance")) return badge("rebalancing", "warn");
  return badge(state.toLowerCase(), state === "Stable" ? "good" : "plain");
}

/**
 * @param {Group} group
 * @param {AbortSignal} signal
 * @returns {Promise<Row>}
 */
async function withLag(group, signal) {
  try {
    /** @type {Page<GroupOffset>} */
    const { items, next } = await get(`${groupPath(group.groupId)}/offsets`, signal, {
      limit: OFFSETS_MAX,
    });
    const lag = items.reduce((total, item) => total + (item.lag ?? 0), 0);
    return { ...group, lag, isLowerBound: !!next || items.some((item) => !item.current) };
  } catch {
    return { ...group, lag: null, isLowerBound: false };
  }
}

/** @param {Row[]} groups */
function groupTable(groups) {
  const most = Math.max(...groups.map(({ lag }) => lag ?? 0));
  /** @param {Row} group */
  const lagText = ({ lag, isLowerBound }) =>
    lag === null ? muted("unknown") : `${isLowerBound ? "≥ " : ""}${count(lag)}`;
  return table(groups, (group) => group.groupId, [
    ["Group", "wide", (group) => groupLink(group.groupId)],
    ["State", "", groupState],
    ["Members", "number extra", (group) => count(group.members)],
    ["Coordinator", "extra", (group) => nodeName(group.coordinatorNodeId)],
    ["Behind", "extra", (group) => bar(group.lag ?? 0, most)],
    ["Lag", "number", lagText],
  ]);
}

/** @param {import("../main.js").Context} context */
export function groupsView({ params, signal }) {
  const prefix = params.get("prefix");
  /** @param {string | undefined} cursor */
  async function load(cursor) {
    /** @type {Page<Group>} */
    const { items, next } = await get("/groups", signal, { prefix, limit: PAGE_SIZE, cursor });
    const rows = [];
    while (items.length > 0) {
      const some = items.splice(0, REQUESTS_IN_FLIGHT);
      rows.push(...(await Promise.all(some.map((group) => withLag(group, signal)))));
    }
    return { items: rows, next };
  }
  const none = prefix
    ? "No group's id begins with that."
    : "No consumer groups yet. One appears when a consumer joins it or commits an offset.";
  const list = livePages(signal, load, (rows) =>
    rows.length > 0 ? groupTable(rows) : empty(none),
  );
  const search = form(
    "row",
    (values) => location.assign(link("groups", values)),
    input("prefix", {
      value: prefix,
      placeholder: "Prefix",
      "aria-label": "Prefix",
      class: "search",
    }),
    submit("Go"),
  );
  return [heading("Consumer groups"), card("Groups", list.element, search)];
}
