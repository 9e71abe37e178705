// Subscriptions: what each covers, where it delivers, and what holds it up.

import { get, request, subscriptionPath } from "../api/client.js";
import { rightsTo } from "../api/rights.js";
import { h } from "../ui/dom.js";
import { clock, count, duration, plural, sentence } from "../ui/format.js";
import { ask } from "../ui/forms.js";
import { link } from "../ui/links.js";
import { offer, scopedList } from "../ui/rights.js";
import { prefixSearch } from "../ui/search.js";
import {
  badge,
  card,
  empty,
  heading,
  muted,
  name,
  quoted,
  streamLink,
  table,
  toast,
} from "../ui/widgets.js";

/** @import { Subscription } from "../api/types.js" */

/** The node counts the backlog of each subscription on a page. */
const PAGE_SIZE = 20;

/** @param {Subscription} subscription */
export function lastError({ lastError, nextAttemptAtMs }) {
  const retry = nextAttemptAtMs !== null && ` Next attempt at ${clock(nextAttemptAtMs)}.`;
  return lastError && h("p", { class: "reason" }, h("bdi", {}, sentence(lastError)), retry);
}

/** @param {Subscription} subscription */
export function statusBadge({ status, seeking, failing }) {
  if (status !== "active") return badge(status, "bad");
  if (failing.streams > 0) return badge("retrying", "warn");
  return seeking ? badge("seeking", "warn") : badge(status, "good");
}

/** @param {Subscription} subscription */
function summary(subscription) {
  const { description, failing, deadLetters } = subscription;
  const troubles = [
    failing.streams > 0 && badge(`${count(failing.streams)} failing`, "bad"),
    !!deadLetters && badge(plural(deadLetters, "dead letter"), "warn"),
  ].filter(Boolean);
  return [
    h("a", { href: link("subscription", { name: subscription.name }) }, name(subscription.name)),
    description && muted(name(description)),
    lastError(subscription),
    troubles.length > 0 && h("div", { class: "troubles" }, troubles),
  ];
}

/** @param {Subscription} subscription */
function holders({ workers }) {
  if (workers.length === 0) return muted("none");
  return workers.length === 1 ? name(workers[0].name) : plural(workers.length, "worker");
}

/** @param {Subscription} subscription */
function coverage({ root, pattern, streams }) {
  if (pattern === null) return plural(streams, "named stream");
  return [name(`${root}/${pattern}`), streams > 0 && muted(`and ${count(streams)} by name`)];
}

/** @param {Subscription} subscription */
export function delivery({ webhookUrl, wakeStream }) {
  if (webhookUrl !== null) return ["Webhook", h("bdi", { class: "url" }, webhookUrl)];
  return ["Workers that claim", wakeStream !== null && streamLink(wakeStream)];
}

/** @param {Subscription} subscription */
function backlog({ backlog: { records, streams, exact }, oldestWaitingMs }) {
  const bound = exact ? "" : "≥ ";
  return [
    h("div", {}, bound, count(records)),
    streams > 0 && muted(`in ${bound}${plural(streams, "stream")}`),
    oldestWaitingMs !== null && h("div", { class: "muted" }, `oldest ${duration(oldestWaitingMs)}`),
  ];
}

/**
 * @param {Subscription[]} subscriptions
 * @param {(subscription: Subscription) => void} onDelete
 */
function subscriptionTable(subscriptions, onDelete) {
  /** @param {Subscription} one */
  const remove = (one) =>
    offer({ label: "Delete", may: one.mayDelete, run: () => onDelete(one), kind: "danger" });
  return table(subscriptions, (subscription) => subscription.name, [
    ["Subscription", "wide", summary],
    ["Covers", "extra tight", coverage],
    ["Delivers to", "extra tight", delivery],
    ["Workers", "extra tight", holders],
    ["Status", "extra", statusBadge],
    ["Backlog", "number", backlog],
    ["Actions", "number", remove],
  ]);
}

/** Whether the token may see every subscription, whoever made it and whatever it covers. */
export async function seesAllSubscriptions() {
  const rights = await rightsTo();
  return rights.mayAll("read") && rights.mayAll("describe_group");
}

function firstCommand() {
  return h(
    "div",
    { class: "welcome stack" },
    h("h3", {}, "No subscriptions yet"),
    h("p", { class: "muted" }, "A subscription wakes a worker or a webhook when its streams grow:"),
    h("pre", {}, "pico subscribe NAME --pattern '/devices/*'"),
  );
}

/** @param {import("../main.js").Context} context */
export function subscriptionsView({ params, signal }) {
  const prefix = (params.get("prefix") ?? "").replace(/^\/?/, "/");
  /** @param {Subscription} subscription */
  function askToDelete({ name }) {
    ask(signal, {
      title: "Delete this subscription?",
      verb: "Delete",
      destroys: true,
      body: h(
        "p",
        {},
        quoted(name),
        " goes, with its place in each stream. The streams stay. This cannot be undone.",
      ),
      async action() {
        await request("DELETE", subscriptionPath(name));
        toast("The subscription was deleted.");
        list.refresh();
      },
    });
  }
  const list = scopedList(signal, {
    load: (cursor) => get("/subscriptions", signal, { prefix, limit: PAGE_SIZE, cursor }),
    isWhole: seesAllSubscriptions,
    noun: "subscription",
    draw: (/** @type {Subscription[]} */ items) => subscriptionTable(items, askToDelete),
    none: () =>
      prefix === "/" ? firstCommand() : empty("No subscription's name begins with that."),
  });
  return [heading("Subscriptions"), card("Subscriptions", list.element, prefixSearch(prefix))];
}
