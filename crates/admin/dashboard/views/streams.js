// Streams by path, a folder and a page at a time, so that their number does not matter.

import { get } from "../api/client.js";
import { rightsTo } from "../api/rights.js";
import { h } from "../ui/dom.js";
import { bytes, count, duration } from "../ui/format.js";
import { form, input, submit } from "../ui/forms.js";
import { link } from "../ui/links.js";
import { offer, scopedList, withRights } from "../ui/rights.js";
import { badge, card, empty, heading, name, table } from "../ui/widgets.js";
import { askToCreate } from "./stream-create.js";
import { usageCard } from "./usage.js";
import { welcome } from "./welcome.js";

/** @import { Stream } from "../api/types.js" */
/** @import { Child } from "../ui/dom.js" */
/** @typedef {Stream | {folder: string}} Entry */

const PAGE_SIZE = 50;

/** @param {string} path */
const folderOf = (path) => path.slice(0, path.lastIndexOf("/") + 1);

/** Links to each folder above a path. @param {string} path */
export function breadcrumbs(path) {
  const folders = [...path.matchAll(/[^/]*\//g)].map(({ 0: part, index }) => {
    const href = link("streams", { prefix: path.slice(0, index + part.length) });
    return h("a", { href }, index === 0 ? "All streams" : name(part.slice(0, -1) || "/"));
  });
  return h("nav", { class: "breadcrumbs", "aria-label": "Folders" }, folders);
}

/** @param {Stream} stream */
export function retention({ retentionMs, retentionBytes }) {
  const limits = [
    retentionMs !== null && duration(retentionMs),
    retentionBytes !== null && bytes(retentionBytes),
  ];
  return limits.filter(Boolean).join(" or ") || "unlimited";
}

/** None says "open", since a listing learns of a close on another node only later. @param {Stream} stream */
const notes = ({ closed, compact }) => [
  closed && badge("closed"),
  " ",
  compact && badge("compacted"),
];

/**
 * @param {Entry[]} entries
 * @param {string} folder
 */
function entryTable(entries, folder) {
  /** @param {Entry} entry */
  const pathOf = (entry) => ("folder" in entry ? entry.folder : entry.name);
  /** @param {Entry} entry */
  function entryLink(entry) {
    const path = pathOf(entry);
    const [kind, href] =
      "folder" in entry
        ? ["folder", link("streams", { prefix: path })]
        : ["stream", link("stream", { name: path })];
    return h("a", { href, class: `entry ${kind}` }, name(path.slice(folder.length) || path));
  }
  /** @type {(cell: (stream: Stream) => Child) => (entry: Entry) => Child} */
  const ofStream = (cell) => (entry) => ("folder" in entry ? "" : cell(entry));
  return table(entries, pathOf, [
    ["Name", "wide", entryLink],
    ["Content type", "extra", ofStream((stream) => name(stream.contentType))],
    ["Partitions", "number extra", ofStream((stream) => count(stream.partitions))],
    ["Retention", "extra", ofStream(retention)],
    ["Notes", "", ofStream(notes)],
  ]);
}

/** @param {import("../main.js").Context} context */
export function streamsView({ params, signal, monitor }) {
  const prefix = (params.get("prefix") ?? "").replace(/^\/?/, "/");
  const folder = folderOf(prefix);
  const list = scopedList(signal, {
    load: (cursor) => get("/topics", signal, { prefix, folders: true, limit: PAGE_SIZE, cursor }),
    isWhole: async () => (await rightsTo(prefix)).mayAll("list"),
    noun: "stream",
    draw: (/** @type {Entry[]} */ entries) => entryTable(entries, folder),
    none() {
      if (prefix !== "/") return empty("No stream's name begins with ", h("bdi", {}, prefix));
      return welcome(monitor.value?.nodes.find((node) => node.local)?.advertisedAddress);
    },
  });
  const search = form(
    "row",
    (values) => location.assign(link("streams", { prefix: values.prefix.trim() })),
    input("prefix", { value: prefix, "aria-label": "Path or prefix", class: "search" }),
    submit("Go"),
  );
  return [
    prefix !== "/" && breadcrumbs(prefix),
    heading(
      "Streams",
      withRights(signal, prefix, (rights) =>
        offer({
          label: "New stream",
          what: "create a stream here",
          may: rights.may("create"),
          run: () => askToCreate(signal, folder),
          kind: "primary",
        }),
      ),
    ),
    card("Browse", list.element, search),
    usageCard(signal, prefix),
  ];
}
