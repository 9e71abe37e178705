// Decides whether the cluster is healthy, and says why not.

import { statusOf } from "../api/client.js";
import { count, moment, nodeNames, sentence, short } from "../ui/format.js";
import { samplesOf } from "./monitor.js";
import { named, sum } from "./prometheus.js";

/** @import { Monitor, Seen, Watched } from "./monitor.js" */
/** @import { Tone } from "../ui/widgets.js" */
/** @typedef {{tone: Tone, text: string}} Finding `plain` is a change under way, `good` a remark. */

const STORES = { sql: "the metadata database", bucket: "the bucket", wal: "the WAL" };
/** Errors count against health for this many rounds, so that it does not flicker. */
const ERROR_ROUNDS = 5;
const UNSERVED = "its streams are not served until they have been taken over";

/** @type {(tone: Tone, text: string) => Finding} */
const finding = (tone, text) => ({ tone, text: sentence(text) });

/** One for each store that is failing, with the cause that its first node gives. @param {Seen} seen */
function storeFindings({ nodes, rights }) {
  return Object.entries(STORES).flatMap(([store, name]) => {
    const failures = nodes.flatMap(({ nodeId, failingStores }) =>
      failingStores.filter((it) => it.store === store).map(({ cause }) => ({ nodeId, cause })),
    );
    if (failures.length === 0) return [];
    const who = nodeNames(failures.map(({ nodeId }) => nodeId));
    const otherwise = rights.may("cluster_read")
      ? "the log says why"
      : "this token may not see why";
    const cause = failures.find(({ cause }) => cause)?.cause ?? otherwise;
    return [finding("bad", `${who} cannot use ${name}: ${cause}`)];
  });
}

/** @param {Seen} seen */
function failureFindings({ nodes, failed }) {
  const listed = failed.map(({ nodeId, failedAtMs, recovered }) => {
    const what = `node ${nodeId} failed at ${moment(failedAtMs)}`;
    return recovered
      ? finding("warn", `${what}, and has not returned. Its streams were taken over`)
      : finding("bad", `${what}, and ${UNSERVED}`);
  });
  const unlisted = nodes
    .filter(({ fenced, nodeId }) => fenced && !failed.some((node) => node.nodeId === nodeId))
    .map(({ nodeId }) => finding("bad", `node ${nodeId} has failed, and ${UNSERVED}`));
  return [...listed, ...unlisted];
}

/**
 * @param {Watched} node A live one.
 * @param {Seen} seen
 */
function nodeFindings(node, { nodes, isCurrent }) {
  /** @type {Finding[]} */
  const findings = [];
  /** @type {(tone: Tone, text: string) => unknown} */
  const add = (tone, text) => findings.push(finding(tone, `node ${node.nodeId} ${text}`));
  if (!node.scrape) {
    add("warn", `gives no report. ${sentence(node.silence)}`);
    return findings;
  }
  const samples = samplesOf([node]);
  if (sum(samples, "pico_disk_full") > 0) add("bad", "refuses appends, since its disk is full");
  if (sum(samples, "pico_memtable_bytes") >= sum(samples, "pico_memtable_max_bytes")) {
    add("warn", "is holding appends back until a checkpoint ends");
  }
  const jobs = named(samples, "pico_job_failing").filter(({ value }) => value > 0);
  // A store that is failing explains them.
  if (jobs.length > 0 && node.failingStores.length === 0) {
    add("warn", `has jobs that keep failing: ${jobs.map(({ labels }) => labels.job).join(", ")}`);
  }
  if (node.drained) {
    add("good", "is drained: safe to stop");
  } else if (node.status === "draining" && !nodes.some(({ status }) => status === "ready")) {
    add("warn", "is draining, but no other node can take its streams");
  } else if (node.status !== "ready" && isCurrent) {
    add("plain", `is ${node.status}`);
  }
  return findings;
}

/**
 * @param {Seen} seen
 * @param {Monitor["points"]} points
 */
function clusterFindings({ nodes, isCurrent, keepsHistory }, points) {
  const errors = Math.max(0, ...points.slice(-ERROR_ROUNDS).map((point) => point.serverErrors));
  const transfers = named(samplesOf(nodes), "pico_pending_transfers").map(({ value }) => value);
  const pending = Math.max(0, ...transfers);
  return [
    !isCurrent && finding("warn", "without the database, the list of nodes may be out of date"),
    errors > 0 && finding("warn", `server errors reached ${short(errors)} a second`),
    pending > 0 && finding("plain", `transfers under way: ${count(pending)}`),
    !keepsHistory &&
      finding("good", "until the format level is 2, a failed node is not remembered"),
  ].filter((it) => it !== false);
}

/**
 * @param {Monitor} monitor
 * @returns {{tone: Tone, title: string, reasons: string[]}} The gravest reasons come first.
 */
export function healthOf({ value: seen, error, points }) {
  if (statusOf(error) === 403) {
    return { tone: "plain", title: "Health unknown", reasons: [sentence(error)] };
  }
  if (error) return { tone: "bad", title: "Unavailable", reasons: [sentence(error)] };
  if (!seen) return { tone: "plain", title: "Connecting", reasons: [] };

  const findings = [
    ...storeFindings(seen),
    ...failureFindings(seen),
    ...seen.nodes.filter(({ fenced }) => !fenced).flatMap((node) => nodeFindings(node, seen)),
    ...clusterFindings(seen, points),
  ];
  const [bad, warn, plain, good] = ["bad", "warn", "plain", "good"].map((wanted) =>
    findings.filter(({ tone }) => tone === wanted).map(({ text }) => text),
  );
  const reasons = [...bad, ...warn, ...plain, ...good];
  if (bad.length > 0) return { tone: "bad", title: "Failing", reasons };
  if (warn.length > 0) return { tone: "warn", title: "Degraded", reasons };
  if (plain.length > 0) return { tone: "good", title: "Rebalancing", reasons };
  const ready = seen.nodes.some(({ drained }) => drained) ? "Every other node" : "Every node";
  reasons.push(`${ready} is ready, and no store is failing.`);
  return { tone: "good", title: "Healthy", reasons };
}
