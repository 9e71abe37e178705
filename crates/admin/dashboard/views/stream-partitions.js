// A stream's partitions, and the transactions that hold back their readers.

import { get, streamPath } from "../api/client.js";
import { rightsTo } from "../api/rights.js";
import { h } from "../ui/dom.js";
import { bytes, count, duration, nodeName } from "../ui/format.js";
import { field, form, input, submit } from "../ui/forms.js";
import { currentLink, link } from "../ui/links.js";
import { live, livePages } from "../ui/live.js";
import { mayNot } from "../ui/rights.js";
import { badge, card, empty, muted, name, table } from "../ui/widgets.js";

/** @import { Page, Partition, Transaction } from "../api/types.js" */
/** @import { Child } from "../ui/dom.js" */
/** @import { Target } from "./stream-actions.js" */
/** @typedef {[title: string, kind: string, cell: (partition: Partition) => Child]} Column */

const PAGE_SIZE = 16;
const TRANSACTIONS_SHOWN_MAX = 20;

/** @param {Partition} partition */
const isHeldBack = ({ stableOffset, nextOffset }) => stableOffset < nextOffset;

/** @param {Partition} partition */
function partitionState({ pendingTransfer, current, state }) {
  if (pendingTransfer) return badge(`moving to ${nodeName(pendingTransfer.toNode)}`, "warn");
  if (!current) return badge("its owner does not answer", "warn");
  return state === "opened" ? badge("in memory", "good") : badge("at rest");
}

/**
 * Without its owner's answer, a partition's offsets are those of the last checkpoint.
 *
 * @param {(partition: Partition) => number | null} pick
 * @returns {Column[2]}
 */
const offset = (pick) => (partition) => [!partition.current && muted("at least "), pick(partition)];

/**
 * @param {Target} target
 * @param {Partition[]} partitions
 */
function partitionTable({ stream, partition: shown }, partitions) {
  const page = currentLink().params.get("page");
  /** @param {Partition} partition */
  const choice = ({ index }) =>
    index === shown
      ? [h("strong", {}, index), muted(" (shown)")]
      : h(
          "a",
          { href: link("stream", { name: stream, partition: index, page }) },
          `Partition ${index}`,
        );
  const isCompacted = partitions.some((it) => typeof it.cleanedOffset === "number");
  /** @type {(Column | false)[]} */
  const columns = [
    ["Partition", "", choice],
    ["Owner", "", ({ ownerNodeId }) => nodeName(ownerNodeId)],
    ["State", "wide extra", partitionState],
    ["Start", "number", offset((it) => it.startOffset)],
    isCompacted && ["Cleaned below", "number extra", (it) => it.cleanedOffset],
    partitions.some(isHeldBack) && ["Stable", "number", offset((it) => it.stableOffset)],
    ["Next", "number", offset((it) => it.nextOffset)],
    [
      "Offsets",
      "number extra",
      (it) => (it.current ? count(it.nextOffset - it.startOffset) : "unknown"),
    ],
    ["Checkpointed", "number extra", ({ storedBytes }) => bytes(storedBytes)],
  ];
  return table(
    partitions,
    ({ index }) => index,
    columns.filter((column) => !!column),
  );
}

/** @param {Target} target */
async function openTransactions({ stream, signal }) {
  const rights = await rightsTo();
  const isComplete = rights.may("cluster_read") || rights.mayAll("transact");
  const query = { topic: stream, limit: TRANSACTIONS_SHOWN_MAX };
  /** @type {Page<Transaction>} */
  const page =
    isComplete || rights.may("transact")
      ? await get("/transactions", signal, query)
      : { items: [], next: null };
  return { ...page, isComplete };
}

/** @param {Awaited<ReturnType<typeof openTransactions>> | null} found */
function transactionTable(found) {
  if (!found) return empty("Loading…");
  const { items, next, isComplete } = found;
  /** @param {Transaction} transaction */
  const idLink = ({ id }) => h("a", { href: link("transactions", { prefix: id }) }, name(id));
  return [
    items.length > 0 &&
      table(items, ({ id }) => id, [
        ["Transactional id", "wide", idLink],
        ["State", "", ({ state }) => badge(state, "warn")],
        ["Open for", "number", ({ openMs }) => openMs !== null && duration(openMs)],
        ["Time-out", "number extra", ({ timeoutMs }) => duration(timeoutMs)],
      ]),
    next && h("footer", {}, `Only the first ${TRANSACTIONS_SHOWN_MAX} are shown.`),
    !isComplete && h("div", { class: "padded" }, mayNot("see every transaction")),
    isComplete && items.length === 0 && empty("The transaction is ending."),
  ];
}

/** @param {Target} target */
export function partitionCards(target) {
  const { signal, stream, partition } = target;
  const number = input("partition", { type: "number", min: 0, value: partition, required: true });
  const chooser = form(
    "row",
    (values) => location.assign(link("stream", { name: stream, ...values })),
    field("Partition", number),
    submit("Show"),
  );
  chooser.hidden = true;

  // Finding a stream's transactions means looking through all, so it is done only if it has any.
  let hasOpen = false;
  const transactions = live(
    signal,
    async () => (hasOpen ? openTransactions(target) : null),
    transactionTable,
  );
  const note = "Readers of committed records stop at the stable offset until these end.";
  const transactionsCard = card("Open transactions", transactions.element, note);
  transactionsCard.hidden = true;

  const partitions = livePages(
    signal,
    async (cursor) => {
      /** @type {Page<Partition>} */
      const page = await get(`${streamPath(stream)}/partitions`, signal, {
        limit: PAGE_SIZE,
        cursor,
      });
      const hadOpen = hasOpen;
      hasOpen = page.items.some(isHeldBack);
      transactionsCard.hidden = !hasOpen;
      if (hasOpen && !hadOpen) transactions.refresh();
      return page;
    },
    (items) => partitionTable(target, items),
  );
  return {
    elements: [card("Partitions", partitions.element, chooser), transactionsCard],
    refresh: partitions.refresh,
    /** @param {number} count */
    setCount(count) {
      chooser.hidden = count === 1;
      number.max = String(count - 1);
    },
  };
}
