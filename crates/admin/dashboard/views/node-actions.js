// The dialogs that drain a node, set its weight, and dismiss one that has failed.

import { request } from "../api/client.js";
import { h } from "../ui/dom.js";
import { ask, field, input } from "../ui/forms.js";
import { toast } from "../ui/widgets.js";

/** @import { ClusterNode, FailedNode } from "../api/types.js" */
/** @import { Context } from "../main.js" */

const WEIGHT_MAX = 2 ** 32 - 1;

/**
 * @param {Context} context
 * @param {ClusterNode} node
 */
export function askToDrain({ signal, monitor }, { nodeId }) {
  ask(signal, {
    title: `Drain node ${nodeId}?`,
    body: h(
      "p",
      {},
      "Its streams move to the other nodes, and their requests wait for a moment. It keeps running. Setting its weight gives it streams again.",
    ),
    verb: "Drain",
    async action() {
      await request("POST", `/nodes/${nodeId}/drain`);
      toast(`Node ${nodeId} is draining.`);
      monitor.refresh();
    },
  });
}

/**
 * @param {Context} context
 * @param {ClusterNode} node
 */
export function askToWeigh({ signal, monitor }, { nodeId, slots, status }) {
  const limits = { type: "number", min: 0, max: WEIGHT_MAX, required: true };
  ask(signal, {
    title: `Set the weight of node ${nodeId}`,
    body: [
      h(
        "p",
        {},
        "Nodes get streams in proportion to their weights. This one lasts until the node next starts.",
        status === "draining" && " Setting it ends the draining.",
      ),
      field("Weight", input("slots", { ...limits, value: slots })),
    ],
    verb: "Set weight",
    async action(values) {
      const body = { slots: Number(values.slots) };
      await request("POST", `/nodes/${nodeId}`, { body });
      toast(`Node ${nodeId} has a weight of ${body.slots}.`);
      monitor.refresh();
    },
  });
}

/**
 * @param {Context} context
 * @param {FailedNode} node
 */
export function askToDismiss({ signal, monitor }, { nodeId }) {
  ask(signal, {
    title: `Dismiss node ${nodeId}?`,
    body: h(
      "p",
      {},
      "It leaves the list for everyone, and no longer counts against the cluster's health. It can still join again.",
    ),
    verb: "Dismiss",
    async action() {
      await request("POST", `/nodes/${nodeId}/dismiss`);
      toast(`Node ${nodeId} was dismissed.`);
      monitor.refresh();
    },
  });
}
