// Shows one page of a partition's records.

import { statusOf } from "../api/client.js";
import { poll } from "../api/poll.js";
import { clock } from "../ui/format.js";
import { heldBack } from "./controls.js";
import { readPage } from "./reader.js";

/** @import { Scene } from "./card.js" */
/** @import { Place, Read } from "./reader.js" */

const RETRY_PAUSE_MS = 2000;

/**
 * It counts no records, since offsets can have gaps.
 *
 * @param {Place} place
 * @param {Read} page
 */
function whereabouts({ offset: asked, open }, page) {
  const { items, offset, startOffset, nextOffset, bounds } = page;
  const end = Math.max(page.endOffset, bounds.nextOffset);
  if (startOffset === end) return "This partition holds no records";
  let missing = "";
  if (asked !== undefined && asked < startOffset) missing = `Offset ${asked} was trimmed. `;
  else if (open && items[0]?.offset !== asked) missing = `Offset ${asked} has no record to show. `;
  const kept = `${startOffset} to ${end - 1}`;
  if (offset === nextOffset) return `${missing}No records from there on. The offsets are ${kept}`;
  return `${missing}Offsets ${offset} to ${nextOffset - 1}, of ${kept}`;
}

/** @param {Scene} scene */
export function showPage(scene) {
  const { list, source, place } = scene;
  const done = new AbortController();
  const signal = AbortSignal.any([scene.signal, done.signal]);
  list.classList.add("stale");
  scene.say("Loading…");
  poll(signal, RETRY_PAUSE_MS, async () => {
    try {
      const page = await readPage(source, place, signal);
      const rows = page.items.map((record) => scene.row(record));
      list.replaceChildren(...rows);
      list.classList.remove("stale");
      scene.report(undefined);
      scene.onPage(page);
      scene.say(`${whereabouts(place, page)}, as of ${clock(Date.now())}.`, heldBack(page.bounds));
      if (place.open && rows[0] && page.items[0].offset === place.offset) {
        rows[0].open = true;
        rows[0].scrollIntoView({ block: "center" });
      }
      done.abort();
    } catch (error) {
      if (signal.aborted) return;
      list.replaceChildren();
      scene.say();
      scene.report(error);
      if (statusOf(error) === 403) done.abort();
    }
  });
}
