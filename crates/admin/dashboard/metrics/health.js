// Decides whether the cluster is healthy, and says why not.

import { statusOf } from "../api/client.js";
import { count, sentence, short } from "../ui/format.js";
import { samplesOf } from "./monitor.js";
import { named, sum } from "./prometheus.js";

/** @import { Monitor, Watched } from "./monitor.js" */
/** @import { Tone } from "../ui/widgets.js" */
/** @typedef {{tone: Tone, text: string}} Finding */

/** @type {Record<string, string>} */
const STORES = { sql: "the metadata database", bucket: "the bucket", wal: "its WAL" };
/** Errors count against health for this many rounds, so that it does not flicker. */
const ERROR_ROUNDS = 5;

/**
 * @param {Watched} node
 * @returns {Finding[]}
 */
function findingsOf(node) {
  /** @type {(tone: Tone, text: string) => Finding} */
  const finding = (tone, text) => ({ tone, text: `Node ${node.nodeId} ${text}.` });
  if (node.fenced) return [finding("warn", "is fenced, and its streams are being taken over")];
  if (!node.scrape) return [finding("warn", "gives no metrics, so the charts leave it out")];
  const samples = samplesOf([node]);
  const findings = named(samples, "pico_store_failing")
    .filter(({ value }) => value > 0)
    .map(({ labels }) => finding("bad", `cannot use ${STORES[labels.store] ?? labels.store}`));
  if (sum(samples, "pico_memtable_bytes") >= sum(samples, "pico_memtable_max_bytes")) {
    findings.push(finding("warn", "is holding appends back until a checkpoint ends"));
  }
  if (node.status !== "ready") findings.push(finding("plain", `is ${node.status}`));
  return findings;
}

/**
 * @param {Monitor} monitor
 * @returns {{tone: Tone, title: string, reasons: string[]}}
 */
export function healthOf({ value: nodes, error, points }) {
  if (statusOf(error) === 403) {
    return { tone: "plain", title: "Health unknown", reasons: [sentence(error)] };
  }
  if (error) return { tone: "bad", title: "Unavailable", reasons: [sentence(error)] };
  if (!nodes) return { tone: "plain", title: "Connecting", reasons: [] };

  const findings = nodes.flatMap(findingsOf);
  const errors = Math.max(0, ...points.slice(-ERROR_ROUNDS).map((point) => point.serverErrors));
  if (errors > 0) {
    findings.push({ tone: "warn", text: `Server errors reached ${short(errors)} a second.` });
  }
  const transfers = named(samplesOf(nodes), "pico_pending_transfers").map(({ value }) => value);
  const pending = Math.max(0, ...transfers);
  if (pending > 0)
    findings.push({ tone: "plain", text: `Transfers under way: ${count(pending)}.` });

  const reasons = findings.map(({ text }) => text);
  /** @param {Tone} wanted */
  const any = (wanted) => findings.some(({ tone }) => tone === wanted);
  if (any("bad")) return { tone: "bad", title: "Failing", reasons };
  if (any("warn")) return { tone: "warn", title: "Degraded", reasons };
  if (any("plain")) return { tone: "good", title: "Rebalancing", reasons };
  return {
    tone: "good",
    title: "Healthy",
    reasons: ["Every node is ready, and no store is failing."],
  };
}
