// One consumer group: its lag in each partition, and its members.

import { get, groupPath } from "../api/client.js";
import { h } from "../ui/dom.js";
import { count, nodeName } from "../ui/format.js";
import { link } from "../ui/links.js";
import { live, livePages } from "../ui/live.js";
import { bar, card, empty, facts, heading, muted, name, streamLink, table } from "../ui/widgets.js";
import { groupState } from "./groups.js";

/** @import { Group, GroupOffset, Member } from "../api/types.js" */

const PAGE_SIZE = 50;
const ASSIGNED_SHOWN_MAX = 10;

/** @param {Group} group */
function summary(group) {
  return facts([
    ["State", groupState(group)],
    ["Members", count(group.members)],
    ["Generation", group.generation],
    ["Protocol", name(group.protocolType ?? "none")],
    ["Coordinator", nodeName(group.coordinatorNodeId)],
  ]);
}

/** @param {GroupOffset[]} offsets */
function offsetTable(offsets) {
  if (offsets.length === 0) return empty("It has committed no offsets.");
  const most = Math.max(...offsets.map(({ lag }) => lag ?? 0));
  return table(offsets, ({ topic, partition }) => `${partition} ${topic}`, [
    [
      "Stream",
      "wide",
      ({ topic, partition, committedOffset }) =>
        streamLink(topic, { partition, offset: committedOffset }),
    ],
    ["Partition", "number", ({ partition }) => partition],
    ["Committed", "number extra", ({ committedOffset }) => committedOffset],
    ["Next", "number extra", ({ nextOffset }) => nextOffset ?? "–"],
    ["Behind", "extra", ({ lag }) => bar(lag ?? 0, most)],
    [
      "Lag",
      "number",
      ({ lag, current }) =>
        lag === null ? muted("unknown") : `${current ? "" : "≥ "}${count(lag)}`,
    ],
  ]);
}

/** @param {Member} member */
function assigned({ assignment }) {
  if (!assignment?.length) return muted(assignment ? "nothing" : "unknown");
  const shown = assignment
    .slice(0, ASSIGNED_SHOWN_MAX)
    .map(({ topic, partitions }) =>
      h("div", { class: "assigned" }, streamLink(topic), muted(name(partitions.join(", ")))),
    );
  const rest = assignment.length - shown.length;
  return [shown, rest > 0 && muted(`and ${count(rest)} more`)];
}

/** @param {Member[]} members */
function memberTable(members) {
  if (members.length === 0) return empty("No consumer is in this group now.");
  return table(members, (member) => member.memberId, [
    ["Member", "extra", (member) => name(member.instanceId ?? member.memberId)],
    ["Client", "", (member) => name(member.clientId)],
    ["Host", "extra", (member) => name(member.clientHost)],
    ["Streams and partitions", "wide", assigned],
  ]);
}

/** @param {import("../main.js").Context} context */
export function groupView({ params, signal }) {
  const id = params.get("name") ?? "";
  const path = groupPath(id);
  /** @type {(part: string) => (cursor?: string) => Promise<any>} */
  const pages = (part) => (cursor) => get(`${path}/${part}`, signal, { limit: PAGE_SIZE, cursor });
  return [
    h(
      "nav",
      { class: "breadcrumbs", "aria-label": "Back" },
      h("a", { href: link("groups") }, "All groups"),
    ),
    heading(h("bdi", {}, id)),
    card("Summary", live(signal, () => get(path, signal), summary).element),
    card("Offsets", livePages(signal, pages("offsets"), offsetTable).element),
    card("Members", livePages(signal, pages("members"), memberTable).element),
  ];
}
