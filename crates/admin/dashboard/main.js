// The dashboard's entry: it shows the view that the link names, or else asks for a token.
//
//   api/      requests to the admin API, and the shapes of its replies
//   metrics/  from Prometheus text to rates, health and a bill; no DOM
//   views/    a file for each page, and for its larger parts
//   records/  a partition's records: paging, following and showing them
//   ui/       what those are built from
//
// A view is a function from a link's parameters to elements. It gets a signal that aborts when the
// user leaves, which ends its requests and its polling.

import { session } from "./api/client.js";
import { healthOf } from "./metrics/health.js";
import { Monitor } from "./metrics/monitor.js";
import { byId, h, patch } from "./ui/dom.js";
import { currentLink, link } from "./ui/links.js";
import { visible } from "./ui/text.js";
import { startTheme } from "./ui/theme.js";
import { badge, empty, heading } from "./ui/widgets.js";
import { costView } from "./views/cost.js";
import { groupView } from "./views/group.js";
import { groupsView } from "./views/groups.js";
import { overviewView } from "./views/overview.js";
import { signInView } from "./views/sign-in.js";
import { streamView } from "./views/stream.js";
import { streamsView } from "./views/streams.js";
import { subscriptionView } from "./views/subscription.js";
import { subscriptionsView } from "./views/subscriptions.js";
import { tokensView } from "./views/tokens.js";
import { transactionsView } from "./views/transactions.js";

/** @typedef {{params: URLSearchParams, signal: AbortSignal, monitor: Monitor}} Context */
/** @typedef {(context: Context) => import("./ui/dom.js").Child} View */

/** @type {{title: string, views: Record<string, View>}[]} A section opens at its first view. */
const SECTIONS = [
  { title: "Overview", views: { "": overviewView } },
  { title: "Streams", views: { streams: streamsView, stream: streamView } },
  { title: "Groups", views: { groups: groupsView, group: groupView } },
  {
    title: "Subscriptions",
    views: { subscriptions: subscriptionsView, subscription: subscriptionView },
  },
  { title: "Transactions", views: { transactions: transactionsView } },
  { title: "Tokens", views: { tokens: tokensView } },
  { title: "Cost", views: { cost: costView } },
];

const main = byId("view");
let viewing = new AbortController();
let monitoring = new AbortController();
let monitor = new Monitor();

function notFoundView() {
  return [heading("Not found"), empty("This link names no page of the dashboard.")];
}

function showView() {
  viewing.abort();
  viewing = new AbortController();
  const { page, params } = currentLink();
  const current = SECTIONS.find(({ views }) => Object.hasOwn(views, page));
  const tabs = SECTIONS.map((section) => {
    const href = link(Object.keys(section.views)[0]);
    return h("a", { href, "aria-current": section === current && "page" }, section.title);
  });
  patch(byId("sections"), tabs);
  document.title = visible(`${params.get("name") ?? current?.title ?? "Not found"} · pico`);
  const view = current?.views[page] ?? notFoundView;
  main.replaceChildren(
    h("div", { class: "page" }, view({ params, signal: viewing.signal, monitor })),
  );
}

function start() {
  monitoring = new AbortController();
  monitor = new Monitor();
  monitor.watch(monitoring.signal, () => {
    const { tone, title } = healthOf(monitor);
    patch(byId("health"), h("a", { href: link("") }, badge(title, tone)));
  });
  monitor.run(monitoring.signal);
  byId("sign-out").hidden = !session.token;
  showView();
}

/** Drops all that the last token saw. The link stays, so its view opens after the prompt. */
function askForToken(wasRefused = false) {
  viewing.abort();
  monitoring.abort();
  session.token = null;
  byId("sign-out").hidden = true;
  for (const id of ["sections", "health", "toast"]) byId(id).replaceChildren();
  document.title = "Sign in · pico";
  main.replaceChildren(
    signInView(wasRefused, () => {
      start();
      main.focus({ preventScroll: true });
    }),
  );
  main.querySelector("input")?.focus();
}

session.onRefused = () => askForToken(session.token !== null);
byId("sign-out").onclick = () => askForToken();
byId("skip").onclick = () => main.focus();
addEventListener("hashchange", () => {
  if (monitoring.signal.aborted) return;
  showView();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
startTheme(byId("theme"));
start();
