// What the streams under a prefix hold. Counting takes longer the more of them there are, so it is
// never repeated by itself, and for many streams it waits to be asked.

import { get } from "../api/client.js";
import { rightsTo } from "../api/rights.js";
import { h, patch } from "../ui/dom.js";
import { bytes, clock, count } from "../ui/format.js";
import { failure } from "../ui/live.js";
import { mayNot } from "../ui/rights.js";
import { button, card, facts, muted } from "../ui/widgets.js";

/** @import { Usage } from "../api/types.js" */
/** @import { Child } from "../ui/dom.js" */

const COUNTED_UNASKED_MAX = 200;

/** @param {Usage} usage */
function totals({ streams, records, storedBytes }) {
  return facts([
    ["Streams", count(streams)],
    ["Records, with any gaps in offsets", count(records)],
    ["Stored", bytes(storedBytes)],
    ["Counted at", clock(Date.now())],
  ]);
}

/**
 * @param {AbortSignal} signal
 * @param {string} prefix
 */
export function usageCard(signal, prefix) {
  const [body, aside] = [h("div"), h("div")];
  /** @param {Child} text */
  const line = (text) => h("div", { class: "padded" }, text);

  /** @param {() => Promise<Child>} load */
  async function show(load) {
    if (
      !(await rightsTo(prefix).then(
        (it) => it.mayAll("list"),
        () => true,
      ))
    ) {
      return patch(body, line(mayNot("list every stream here, which a total needs")));
    }
    patch(
      aside,
      button("Count", () => {}, { isOff: true }),
    );
    patch(body, line(muted("Counting…")));
    patch(body, await load().catch(failure));
    patch(
      aside,
      button("Count", () => show(countAll)),
    );
  }

  const countAll = async () => totals(await get("/usage", signal, { prefix }));

  show(async () => {
    const { next } = await get("/topics", signal, { prefix, limit: COUNTED_UNASKED_MAX });
    const text = `Not counted: there are over ${COUNTED_UNASKED_MAX} streams, so it may take a while.`;
    return next ? line(muted(text)) : countAll();
  });
  return card("Usage", body, aside);
}
