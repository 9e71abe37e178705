// Kafka's transactional ids, and aborting a transaction that holds its readers up.

import { get, request } from "../api/client.js";
import { rightsTo } from "../api/rights.js";
import { h } from "../ui/dom.js";
import { count, duration } from "../ui/format.js";
import { ask } from "../ui/forms.js";
import { link } from "../ui/links.js";
import { mayNot, offer, scopedList } from "../ui/rights.js";
import { prefixSearch } from "../ui/search.js";
import {
  badge,
  card,
  empty,
  groupLink,
  heading,
  muted,
  name,
  quoted,
  streamLink,
  table,
  toast,
} from "../ui/widgets.js";

/** @import { Page, Transaction } from "../api/types.js" */
/** @typedef {Transaction & {mayAbort: boolean, seesStreams: boolean}} Row */

const PAGE_SIZE = 20;

/** @param {Row} transaction */
function touches({ openMs, streams, groups, seesStreams }) {
  return [
    streams.map((stream) => streamLink(stream)),
    groups.map(groupLink),
    openMs !== null && !seesStreams && mayNot("see every stream"),
  ];
}

/** @param {Row} transaction */
const age = ({ openMs, timeoutMs }) =>
  openMs !== null && [duration(Math.max(0, openMs)), muted(` of ${duration(timeoutMs)}`)];

/**
 * @param {Row[]} transactions
 * @param {(id: string) => void} onAbort
 */
function transactionTable(transactions, onAbort) {
  /** @param {Row} transaction */
  const abort = ({ id, state, mayAbort }) =>
    state === "open" &&
    offer({ label: "Abort", may: mayAbort, run: () => onAbort(id), kind: "danger" });
  return table(transactions, ({ id }) => id, [
    ["Transactional id", "wide", ({ id }) => name(id)],
    ["State", "", ({ state, openMs }) => badge(state, openMs === null ? "plain" : "warn")],
    ["Open for", "extra", age],
    ["Partitions", "number extra", (one) => one.openMs !== null && count(one.partitions)],
    ["Streams and groups", "extra", touches],
    ["Actions", "number", abort],
  ]);
}

/**
 * @param {AbortSignal} signal
 * @param {string} id
 * @param {() => void} onEnd
 */
function askToAbort(signal, id, onEnd) {
  ask(signal, {
    title: "Abort this transaction?",
    verb: "Abort",
    destroys: true,
    body: h(
      "p",
      {},
      "Whatever transaction ",
      quoted(id),
      " has open now is discarded, and its producer is fenced. This cannot be undone.",
    ),
    async action() {
      const { aborted } = await request("POST", `/transactions/${encodeURIComponent(id)}/abort`);
      toast(aborted ? "The transaction was aborted." : "It had ended, so nothing was aborted.");
      onEnd();
    },
  });
}

/**
 * @param {Transaction} transaction
 * @returns {Promise<Row>}
 */
async function withAborting(transaction) {
  const toAll = await rightsTo();
  const mayAbort =
    transaction.state === "open" &&
    (toAll.mayAll("transact") || (await rightsTo(transaction.id)).may("transact"));
  return { ...transaction, mayAbort, seesStreams: toAll.mayAll("head") };
}

/** @param {import("../main.js").Context} context */
export function transactionsView({ params, signal }) {
  const [prefix, open] = [params.get("prefix") ?? "", params.get("open") === "true"];
  const topic = params.get("topic");
  const none =
    prefix || open || topic
      ? `No ${open ? "unfinished transaction" : "transactional id"} was found.`
      : "No transactions yet. An id appears when a Kafka producer starts with it.";
  const list = scopedList(signal, {
    async load(cursor) {
      const query = { prefix, open, topic, limit: PAGE_SIZE, cursor };
      /** @type {Page<Transaction>} */
      const { items, next } = await get("/transactions", signal, query);
      return { items: await Promise.all(items.map(withAborting)), next };
    },
    async isWhole() {
      const rights = await rightsTo(prefix);
      return rights.may("cluster_read") || rights.mayAll("transact");
    },
    noun: "transactional id",
    draw: (rows) => transactionTable(rows, (id) => askToAbort(signal, id, refresh)),
    none: () => empty(none),
  });
  /** @type {() => void} */
  const refresh = () => list.refresh();
  const filter =
    open || topic
      ? h("a", { href: link("transactions", { prefix }) }, "Show all")
      : h("a", { href: link("transactions", { prefix, open: true }) }, "Show only unfinished");
  return [
    heading(["Transactions", topic && [" in ", h("bdi", {}, topic)]], filter),
    card("Transactions", list.element, prefixSearch(prefix)),
  ];
}
