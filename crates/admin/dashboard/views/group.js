// One consumer group: its lag in each partition, and its members.

import { get, groupPath } from "../api/client.js";
import { rightsTo } from "../api/rights.js";
import { h } from "../ui/dom.js";
import { count, nodeName, plural } from "../ui/format.js";
import { link } from "../ui/links.js";
import { live, livePages } from "../ui/live.js";
import { mayNot, offer, scopedList } from "../ui/rights.js";
import { bar, card, empty, facts, heading, muted, name, streamLink, table } from "../ui/widgets.js";
import { askToReset } from "./group-reset.js";
import { groupState, lagNotes, lagText } from "./groups.js";

/** @import { Group, GroupOffset, Member } from "../api/types.js" */

const PAGE_SIZE = 50;
const ASSIGNED_SHOWN_MAX = 10;

/**
 * @param {Group} group
 * @param {import("../ui/rights.js").Action} reset
 */
function summary(group, reset) {
  const isInUse = reset.may && group.members > 0;
  return [
    facts([
      ["State", groupState(group)],
      ["Members", count(group.members)],
      ["Generation", group.generation],
      ["Protocol", name(group.protocolType ?? "none")],
      ["Coordinator", nodeName(group.coordinatorNodeId)],
      ["Lag", [lagText(group.lag), lagNotes(group.lag)]],
    ]),
    h(
      "footer",
      { class: "row" },
      isInUse ? "Its offsets can be reset once it has no members." : offer(reset),
    ),
  ];
}

/** @param {GroupOffset} offset */
function offsetLag({ lag, current }) {
  return lagText({ records: lag, uncommittedPartitions: 0, omits: current ? [] : ["recent"] });
}

/** @param {GroupOffset[]} offsets */
function offsetTable(offsets) {
  const most = Math.max(...offsets.map(({ lag }) => lag ?? 0));
  return table(offsets, ({ topic, partition }) => `${partition} ${topic}`, [
    [
      "Stream",
      "wide",
      ({ topic, partition, committedOffset }) =>
        streamLink(topic, { partition, offset: committedOffset ?? 0 }),
    ],
    ["Partition", "number", ({ partition }) => partition],
    ["Committed", "number extra", ({ committedOffset }) => committedOffset ?? muted("no commit")],
    ["Next", "number extra", ({ nextOffset }) => nextOffset ?? muted("unknown")],
    ["Behind", "extra", ({ lag }) => bar(lag ?? 0, most)],
    ["Lag", "number", offsetLag],
  ]);
}

/** @param {Member} member */
function assigned({ assignment, hiddenStreams }) {
  if (assignment === null) return muted("unknown");
  if (assignment.length + hiddenStreams === 0) return muted("nothing");
  const shown = assignment
    .slice(0, ASSIGNED_SHOWN_MAX)
    .map(({ topic, partitions }) =>
      h("div", { class: "assigned" }, streamLink(topic), muted(name(partitions.join(", ")))),
    );
  const rest = assignment.length - shown.length;
  return [
    shown,
    rest > 0 && muted(`and ${count(rest)} more`),
    hiddenStreams > 0 && mayNot(`see ${plural(hiddenStreams, "stream")} that it has`),
  ];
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
  /** @type {string[]} Those on the page, which a reset suggests. */
  let streams = [];
  const offsets = scopedList(signal, {
    /** @returns {Promise<import("../api/types.js").Page<GroupOffset>>} */
    load: (cursor) =>
      get(`${path}/offsets`, signal, { uncommitted: true, limit: PAGE_SIZE, cursor }),
    isWhole: async () => (await rightsTo()).mayAll("read"),
    noun: "stream",
    draw(items) {
      streams = [...new Set(items.map(({ topic }) => topic))];
      return offsetTable(items);
    },
    none: () => empty("It has committed no offsets."),
  });
  const members = livePages(
    signal,
    (cursor) => get(`${path}/members`, signal, { limit: PAGE_SIZE, cursor }),
    memberTable,
    "members",
  );
  function refresh() {
    whole.refresh();
    offsets.refresh();
  }
  const load = () => Promise.all([get(path, signal, { lag: true }), rightsTo(id), rightsTo()]);
  const whole = live(signal, load, ([group, toGroup, toAny]) =>
    summary(group, {
      label: "Reset offsets",
      may: toGroup.may("consume") && toAny.may("read"),
      run: () => askToReset(signal, id, streams, refresh),
    }),
  );
  return [
    h(
      "nav",
      { class: "breadcrumbs", "aria-label": "Back" },
      h("a", { href: link("groups") }, "All groups"),
    ),
    heading(h("bdi", {}, id)),
    card("Summary", whole.element),
    card("Offsets", offsets.element),
    card("Members", members.element),
  ];
}
