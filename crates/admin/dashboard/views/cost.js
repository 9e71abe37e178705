// What does it cost, and what has yet to be tidied up?

import { get } from "../api/client.js";
import {
  loadPrices,
  REQUEST_KINDS,
  requestCostsOf,
  savePrices,
  storageCostOf,
  usageOf,
} from "../metrics/bill.js";
import { h } from "../ui/dom.js";
import { bytes, count, dollars, duration, plural, short } from "../ui/format.js";
import { field, input } from "../ui/forms.js";
import { live, outcome } from "../ui/live.js";
import { bar, button, card, empty, facts, heading, table } from "../ui/widgets.js";

/** @import { Cluster } from "../api/types.js" */
/** @import { Usage } from "../metrics/bill.js" */

const NO_DATABASE = "unknown while the metadata database is away";

/**
 * @param {Usage | string} usage Or why there is none.
 * @param {Cluster} cluster
 */
function estimate(usage, { storedBytes, objectCount }) {
  if (storedBytes === null || objectCount === null) {
    return empty(`There is no total, since what is stored is ${NO_DATABASE}.`);
  }
  const storageCost = storageCostOf(storedBytes, loadPrices());
  /** @type {[string, string, string]} */
  const storage = [
    "Storage",
    dollars(storageCost),
    `a month, for ${bytes(storedBytes)} in ${plural(objectCount, "object")}`,
  ];
  if (typeof usage === "string") return [facts([storage]), empty(usage)];
  const requests = requestCostsOf(usage, loadPrices());
  const requestCost = requests.reduce((total, { cost }) => total + cost, 0);
  const total = requestCost + storageCost;
  return [
    facts([
      ["Total", h("span", { class: "total" }, dollars(total)), "a month"],
      ["Requests", dollars(requestCost), `at the mean rate ${usage.basis}`],
      storage,
    ]),
    table(requests, ({ kind }) => kind, [
      ["Request", "", ({ kind }) => kind.toUpperCase()],
      ["Share of the bill", "wide extra", ({ cost }) => bar(cost, total)],
      ["Per second", "number", ({ perSecond }) => short(perSecond)],
      ["Per month", "number", ({ perMonth }) => count(perMonth)],
      ["Cost", "number", ({ cost }) => dollars(cost)],
    ]),
  ];
}

/** @param {Cluster} cluster */
function backlogs({ compaction, purge, gc }) {
  if (compaction.backlog === null || purge.backlogBytes === null || gc.backlog === null) {
    return empty(`They are ${NO_DATABASE}.`);
  }
  const age =
    purge.sinceMs && `, the oldest for ${duration(Math.max(0, Date.now() - purge.sinceMs))}`;
  return facts([
    ["Compaction", plural(compaction.backlog, "object"), "waiting for a first merge"],
    ["Purge", bytes(purge.backlogBytes), `of dead records${age ?? ""}`],
    ["Deletion", plural(gc.backlog, "object"), "unused, and waiting to be deleted"],
  ]);
}

/** @param {() => void} onChange */
function priceFields(onChange) {
  const inputs = ["storage", ...REQUEST_KINDS].map((kind) =>
    input(kind, { type: "number", min: 0, step: "any", required: true, oninput: save }),
  );
  function save() {
    const valid = inputs.filter(({ validity }) => validity.valid);
    savePrices(Object.fromEntries(valid.map(({ name, value }) => [name, value])));
    onChange();
  }
  function show() {
    for (const control of inputs) control.value = String(loadPrices()[control.name]);
  }
  function reset() {
    savePrices({});
    show();
    onChange();
  }
  show();
  const fields = inputs.map((control) => {
    const isStorage = control.name === "storage";
    return field(isStorage ? "GiB for a month" : `1,000 ${control.name.toUpperCase()}s`, control);
  });
  return h(
    "div",
    { class: "stack padded" },
    h("div", { class: "pairs" }, fields),
    button("Reset to S3 Standard", reset),
  );
}

/** @param {import("../main.js").Context} context */
export function costView({ signal, monitor }) {
  const load = () => /** @type {Promise<Cluster>} */ (get("/cluster", signal));
  const bill = live(signal, load, (cluster) =>
    outcome(monitor, (seen) => estimate(usageOf(seen, monitor.baseline), cluster)),
  );
  monitor.watch(signal, bill.redraw);
  return [
    heading("Cost"),
    h(
      "div",
      { class: "columns two-to-one" },
      card("Estimated bill", bill.element, "the bucket only, without data transfer"),
      card("Prices", priceFields(bill.redraw), "in dollars; kept in this browser"),
    ),
    card("Backlogs", live(signal, load, backlogs).element),
  ];
}
