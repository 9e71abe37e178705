// One subscription: its workers, the streams that fail, and its dead letters.

import { ApiError, get, request } from "../api/client.js";
import { h, patch } from "../ui/dom.js";
import { clock, count, duration, plural } from "../ui/format.js";
import { ask } from "../ui/forms.js";
import { link } from "../ui/links.js";
import { live } from "../ui/live.js";
import { mayNot } from "../ui/rights.js";
import {
  button,
  card,
  empty,
  facts,
  heading,
  muted,
  name,
  quoted,
  streamLink,
  table,
  toast,
} from "../ui/widgets.js";
import { delivery, lastError, seesAllSubscriptions, statusBadge } from "./subscriptions.js";

/** @import { FailingStream, Redriven, Subscription } from "../api/types.js" */

const WORKERS_SHOWN_MAX = 50;

/** @param {Subscription} subscription */
function summary(subscription) {
  const { backlog, oldestWaitingMs, shared, retryDelayMs, maxAttempts } = subscription;
  const bound = backlog.exact ? "" : "≥ ";
  const all = facts([
    ["Status", statusBadge(subscription)],
    ["Delivers to", delivery(subscription)],
    ["Backlog", `${bound}${plural(backlog.records, "record")}`],
    ["Waiting", `${bound}${plural(backlog.streams, "stream")}`],
    ["Longest wait", oldestWaitingMs === null ? muted("none") : duration(oldestWaitingMs)],
    ["Wakes at a time", shared ? "Many" : "One"],
    ["First retry", retryDelayMs === null ? muted("not set") : duration(retryDelayMs)],
    ["Attempts", maxAttempts === null ? muted("no limit") : count(maxAttempts)],
  ]);
  return [all, subscription.lastError && h("footer", {}, lastError(subscription))];
}

/** @param {Subscription} subscription */
function workerTable({ workers }) {
  if (workers.length === 0) return empty("No worker holds a wake now.");
  const rest = workers.length - WORKERS_SHOWN_MAX;
  return [
    table(workers.slice(0, WORKERS_SHOWN_MAX), (worker) => worker.name, [
      ["Worker", "wide", (worker) => name(worker.name)],
      ["Wakes", "number extra", ({ wakes }) => count(wakes)],
      ["Streams", "number", ({ streams }) => (streams === null ? "–" : count(streams))],
      ["Lease ends", "number", ({ leaseEndsAtMs }) => clock(leaseEndsAtMs)],
    ]),
    rest > 0 && h("footer", {}, muted(`And ${count(rest)} more.`)),
  ];
}

/** @param {FailingStream} failing */
function failedRecord({ stream, partition, offset, error }) {
  return [
    streamLink(stream, { partition: partition ?? undefined, offset }),
    partition !== null && muted(`partition ${partition}`),
    h("p", { class: "reason" }, h("bdi", {}, error)),
  ];
}

/** @param {Subscription} subscription */
function failingTable({ failing: { streams, items } }) {
  if (items.length === 0) return empty("No stream is failing.");
  const rest = streams - items.length;
  return [
    table(items, ({ stream, partition }) => `${partition} ${stream}`, [
      ["Stream and last error", "wide", failedRecord],
      ["Offset", "number extra", ({ offset }) => offset],
      ["Failures", "number", ({ failures }) => count(failures)],
      [
        "Next attempt",
        "number extra",
        ({ nextAttemptAtMs }) =>
          nextAttemptAtMs === null ? muted("under way") : clock(nextAttemptAtMs),
      ],
    ]),
    rest > 0 && h("footer", {}, muted(`And at least ${count(rest)} more.`)),
  ];
}

/**
 * @param {Subscription} subscription
 * @param {() => void} onRedrive
 */
function deadLetterCard({ deadLetterStream, deadLetters, mayRedrive }, onRedrive) {
  if (deadLetterStream === null) return null;
  const waiting = deadLetters ?? 0;
  return card(
    "Dead letters",
    facts([
      ["Not sent back", count(waiting)],
      ["Stream", streamLink(deadLetterStream)],
    ]),
    mayRedrive
      ? button("Send back", onRedrive, { isOff: waiting === 0 })
      : mayNot("send them back"),
  );
}

/**
 * Each request takes a bounded step. `until` keeps a record that fails again from going round.
 *
 * @param {AbortSignal} signal
 * @param {string} subscription
 * @param {() => void} onEnd
 */
function askToRedrive(signal, subscription, onEnd) {
  const progress = h("p", { class: "muted", role: "status" });
  let [sent, skipped] = [0, 0];
  /** @type {number | undefined} */
  let until;
  const outcome = () =>
    `Sent back ${plural(sent, "dead letter")}.` +
    (skipped > 0 ? ` Skipped ${count(skipped)} that no stream would take.` : "");
  ask(signal, {
    title: "Send the dead letters back?",
    verb: "Send back",
    canStop: true,
    body: [
      h(
        "p",
        {},
        "Each dead letter of ",
        quoted(subscription),
        " is appended to the end of its own stream, so every reader of that stream gets it again.",
        " This cannot be undone.",
      ),
      progress,
    ],
    async action() {
      // Closing the dialog stops it after the step that is under way.
      for (let more = true; more && progress.isConnected; ) {
        /** @type {Redriven} */
        const step = await request("POST", "/redrives", { body: { subscription, until } });
        ({ more, until } = step);
        sent += step.sent;
        skipped += step.skipped;
        patch(progress, outcome());
      }
      toast(outcome());
      onEnd();
    },
  });
}

/** @param {import("../main.js").Context} context */
export function subscriptionView({ params, signal }) {
  const wanted = (params.get("name") ?? "").replace(/^\/?/, "/");
  /** Of the names that begin with a name, that one is listed first. @returns {Promise<Subscription>} */
  async function load() {
    const { items } = await get("/subscriptions", signal, { prefix: wanted, limit: 1 });
    if (items[0]?.name === wanted) return items[0];
    const doubt = (await seesAllSubscriptions()) ? "" : ", or this token may not see it";
    throw new ApiError(404, `there is no such subscription${doubt}`);
  }
  const view = live(signal, load, (subscription) =>
    h(
      "div",
      { class: "stack" },
      card("Summary", summary(subscription)),
      card("Workers", workerTable(subscription)),
      subscription.retryDelayMs !== null && card("Failing streams", failingTable(subscription)),
      deadLetterCard(subscription, () => askToRedrive(signal, wanted, view.refresh)),
    ),
  );
  return [
    h(
      "nav",
      { class: "breadcrumbs", "aria-label": "Back" },
      h("a", { href: link("subscriptions") }, "All subscriptions"),
    ),
    heading(h("bdi", {}, wanted)),
    view.element,
  ];
}
