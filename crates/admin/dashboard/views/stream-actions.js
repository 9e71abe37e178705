// The dialogs that change a stream.

import { get, request, statusOf, streamPath } from "../api/client.js";
import { fromHex } from "../records/bytes.js";
import { h } from "../ui/dom.js";
import { nodeName, sentence } from "../ui/format.js";
import { ask, field, input, select } from "../ui/forms.js";
import { link } from "../ui/links.js";
import { quoted, toast } from "../ui/widgets.js";

/** @import { ClusterNode, Page, Partition } from "../api/types.js" */

/**
 * @typedef {object} Target
 * @property {AbortSignal} signal
 * @property {string} stream
 * @property {number} partition
 * @property {string} path The partition's, in the API.
 * @property {() => void} onChange
 */

/** @param {Target} target */
const place = ({ stream, partition }) => [`partition ${partition} of `, quoted(stream)];

/**
 * @param {AbortSignal} signal
 * @param {string} folder
 */
export function askToCreate(signal, folder) {
  /** @type {(text: string, unit: number) => number | undefined} */
  const scaled = (text, unit) => (text ? Math.round(Number(text) * unit) : undefined);
  const limit = { type: "number", min: 0, step: "any", placeholder: "unlimited" };
  const name = input("name", { value: folder, required: true });
  ask(signal, {
    title: "New stream",
    verb: "Create",
    body: [
      field("Name", name),
      h(
        "div",
        { class: "pairs" },
        field("Content type", input("contentType", { value: "application/json", required: true })),
        field(
          "Partitions",
          input("partitions", { type: "number", min: 1, value: 1, required: true }),
        ),
        field("Retention in hours", input("hours", limit)),
        field("Retention in MiB", input("mebibytes", limit)),
      ),
    ],
    async action({ name, contentType, partitions, hours, mebibytes }) {
      const body = {
        name,
        contentType,
        partitions: Number(partitions),
        retentionMs: scaled(hours, 3_600_000),
        retentionBytes: scaled(mebibytes, 2 ** 20),
      };
      const stream = await request("POST", "/topics", { body });
      location.assign(link("stream", { name: stream.name }));
    },
  });
  name.setSelectionRange(folder.length, folder.length);
}

/** @param {string} text A `name: value` on each line. */
function parseHeaders(text) {
  const lines = text.split(/\r?\n/).filter((line) => line.trim());
  return lines.map((line) => {
    const colon = line.indexOf(":");
    if (colon < 1) throw new Error("write each header as name: value");
    return { name: line.slice(0, colon).trim(), value: { data: line.slice(colon + 1).trim() } };
  });
}

/**
 * @param {Target} target
 * @param {() => void} onAppended
 */
export function askToAppend(target, onAppended) {
  /** @type {(name: string, rows: number, placeholder?: string) => HTMLElement} */
  const area = (name, rows, placeholder) =>
    h("textarea", { name, rows, placeholder, spellcheck: "false" });
  ask(target.signal, {
    title: "Append a record",
    verb: "Append",
    body: [
      h("p", {}, "It goes at the end of ", place(target), "."),
      field("Value", area("value", 6)),
      h(
        "div",
        { class: "pairs" },
        field("Key", input("key", { placeholder: "none" })),
        field(
          "Written as",
          select("encoding", [
            ["utf8", "Text"],
            ["hex", "Hex"],
            ["base64", "Base64"],
          ]),
        ),
      ),
      field("Headers", area("headers", 2, "name: value")),
    ],
    async action({ value, encoding, key, headers }) {
      const body = {
        key: key ? { data: key } : null,
        value:
          encoding === "hex"
            ? { data: fromHex(value), encoding: "base64" }
            : { data: value, encoding },
        headers: parseHeaders(headers),
      };
      const { offset } = await request("POST", `${target.path}/records`, { body });
      toast(`Appended at offset ${offset}.`);
      onAppended();
      target.onChange();
    },
  });
}

/** @param {Target} target */
export function askToTrim(target) {
  ask(target.signal, {
    title: "Trim records",
    verb: "Trim",
    destroys: true,
    body: [
      h("p", {}, "Earlier records are removed from ", place(target), ". This cannot be undone."),
      field("First offset to keep", input("before", { type: "number", min: 0, required: true })),
    ],
    async action({ before }) {
      const body = { before: Number(before) };
      const { startOffset } = await request("POST", `${target.path}/trim`, { body });
      toast(`Trimmed. The partition now starts at offset ${startOffset}.`);
      target.onChange();
    },
  });
}

/**
 * The nodes that could take a partition, or null if the token may not list them.
 *
 * @param {Target} target
 */
async function candidates({ path, signal }) {
  try {
    /** @type {[Partition, Page<ClusterNode>]} */
    const [{ ownerNodeId }, nodes] = await Promise.all([
      get(path, signal),
      get("/nodes", signal, { limit: 1000 }),
    ]);
    return nodes.items.filter((node) => node.status === "ready" && node.nodeId !== ownerNodeId);
  } catch (error) {
    if (statusOf(error) === 403) return null;
    throw error;
  }
}

/** @param {Target} target */
export async function askToTransfer(target) {
  const { signal, stream, partition } = target;
  let nodes;
  try {
    nodes = await candidates(target);
  } catch (error) {
    return signal.aborted || toast(sentence(error));
  }
  if (nodes?.length === 0) return toast("No other node is ready to take it.");
  const choice = nodes
    ? select(
        "toNode",
        nodes.map((node) => [node.nodeId, `${nodeName(node.nodeId)}, ${node.advertisedAddress}`]),
      )
    : input("toNode", { type: "number", required: true });
  ask(signal, {
    title: "Transfer to another node",
    verb: "Transfer",
    body: [
      h("p", {}, "Appends to ", place(target), " wait while it moves."),
      field("To node", choice),
    ],
    async action({ toNode }) {
      const body = { topic: stream, partition, toNode: Number(toNode) };
      await request("POST", "/transfers", { body });
      toast(`Moving to node ${toNode}.`);
      target.onChange();
    },
  });
}

/** @param {Target} target */
export function askToDelete({ signal, stream }) {
  ask(signal, {
    title: "Delete this stream?",
    verb: "Delete",
    destroys: true,
    body: h(
      "p",
      {},
      quoted(stream),
      " goes, with the records of all its partitions. This cannot be undone.",
    ),
    async action() {
      await request("DELETE", streamPath(stream));
      toast("The stream was deleted.");
      location.assign(link("streams", { prefix: stream.replace(/[^/]*$/, "") }));
    },
  });
}
