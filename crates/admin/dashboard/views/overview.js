// Is it healthy, what has happened, what is hot, and who is behind?

import { get } from "../api/client.js";
import { sharing } from "../api/poll.js";
import { healthOf } from "../metrics/health.js";
import { h, patch } from "../ui/dom.js";
import { bytes, count, moment } from "../ui/format.js";
import { live, outcome } from "../ui/live.js";
import { card, empty, facts } from "../ui/widgets.js";
import { charts } from "./charts.js";
import { laggardsCard } from "./groups.js";
import { historyCard } from "./history.js";
import { hotCards } from "./hot.js";
import { nodeTable } from "./nodes.js";
import { welcome } from "./welcome.js";

/** @import { Cluster } from "../api/types.js" */
/** @import { Monitor } from "../metrics/monitor.js" */

/** @param {Monitor} monitor */
function verdictOf(monitor) {
  const { tone, title, reasons } = healthOf(monitor);
  const lines = reasons.map((reason) => h("p", { class: "muted" }, reason));
  return [h("h1", { class: tone }, title), lines];
}

/** @param {Cluster} cluster */
function totalsOf({ streamCount, storedBytes, objectCount }) {
  /** @type {(value: number | null, format: (value: number) => string) => string} */
  const shown = (value, format) => (value === null ? "unknown" : format(value));
  return facts([
    ["Streams", shown(streamCount, count)],
    ["Stored", shown(storedBytes, bytes)],
    ["Objects", shown(objectCount, count)],
  ]);
}

/**
 * Whether the bucket alone could bring the cluster back.
 *
 * @param {Cluster} cluster
 * @param {Monitor} monitor
 */
function coverageOf({ restore: { covered, asOfMs, imageAtMs }, formatLevel }, monitor) {
  if (covered === null) return empty("Unknown while the metadata database is away.");
  if (!covered || asOfMs === null) {
    const need = formatLevel < 2 ? "format level 2" : "an image of the database in the bucket";
    return facts([["Restorable", "Not yet", `It needs ${need}.`]]);
  }
  const stores = monitor.value?.nodes.flatMap(({ failingStores }) => failingStores) ?? [];
  return facts([
    stores.some(({ store }) => store === "bucket")
      ? ["Restorable", "Not now", "It needs the bucket, which is failing."]
      : ["Restorable", "Yes", "Up to the journal, and beyond it from the WALs that survive."],
    ["Journal written", moment(asOfMs)],
    ["Newest image", imageAtMs === null ? "None needed yet" : moment(imageAtMs)],
  ]);
}

/** @param {import("../main.js").Context} context */
export function overviewView(context) {
  const { signal, monitor } = context;
  const verdict = h("div", { class: "verdict" });
  const [firstSteps, traffic, nodes] = Array.from({ length: 3 }, () => h("div"));
  /** @type {() => Promise<Cluster>} */
  const load = sharing(() => get("/cluster", signal));
  const totals = live(signal, load, (cluster) => {
    const isNew = cluster.streamCount === 0;
    patch(firstSteps, isNew && card("Get started", welcome(cluster.advertisedAddress)));
    return totalsOf(cluster);
  });
  const coverage = live(signal, load, (cluster) => coverageOf(cluster, monitor));
  monitor.watch(signal, () => {
    patch(verdict, verdictOf(monitor));
    patch(
      traffic,
      outcome(monitor, (seen) => charts(monitor, seen.nodes)),
    );
    patch(
      nodes,
      outcome(monitor, (seen) => nodeTable(seen, context)),
    );
    coverage.redraw();
  });
  return [
    h("div", { class: "heading" }, verdict, totals.element),
    firstSteps,
    traffic,
    card("Nodes", nodes),
    h("div", { class: "columns three" }, hotCards(signal), laggardsCard(signal)),
    h(
      "div",
      { class: "columns two-to-one" },
      historyCard(context),
      card("Restore", coverage.element, "if the database were lost"),
    ),
  ];
}
