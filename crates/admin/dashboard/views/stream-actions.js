// What the dialogs on a stream's page act on, and the two short ones: transfer and delete.

import { get, request, statusOf, streamPath } from "../api/client.js";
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
 * @property {string} [streamId]
 * @property {number} partition
 * @property {string} path The partition's, in the API.
 * @property {() => void} onChange
 */

/** @param {Target} target */
export const place = ({ stream, partition }) => [`partition ${partition} of `, quoted(stream)];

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
