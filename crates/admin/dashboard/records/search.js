// Shows a search as it runs: how far it has come, and what it has found.

import { h } from "../ui/dom.js";
import { clock, count } from "../ui/format.js";
import { badge, button } from "../ui/widgets.js";
import { LISTED_MAX } from "./reader.js";
import { Scan } from "./scan.js";

/** @import { Scene } from "./card.js" */

/** @param {Scan} scan */
function position({ partitions = 1, partition, offset, end }) {
  const within = end === undefined ? "at the start" : `at offset ${count(offset)} of ${count(end)}`;
  return partitions > 1
    ? `${within} in partition ${partition} (of 0 to ${partitions - 1})`
    : within;
}

/** @param {Scan} scan */
function result({ partitions = 1, found, isHeldBack }) {
  const where = partitions > 1 ? `all ${count(partitions)} partitions` : "the whole stream";
  const but = isHeldBack ? ", but for records that wait for an open transaction" : "";
  return `${count(found)} found in ${where}${but}. Finished at ${clock(Date.now())}.`;
}

/** @param {Scene} scene */
export function showSearch(scene) {
  const { list, source, place } = scene;
  const scan = new Scan(source, place.contains ?? "");
  const room = () => LISTED_MAX - list.childElementCount;

  /**
   * @param {Node} state
   * @param {Node} action
   */
  function sayUnfinished(state, action, note = "") {
    scene.say(
      state,
      h("span", {}, `${count(scan.found)} found so far, ${position(scan)}. ${note}`),
      h("progress", { value: scan.progress, "aria-label": "Searched" }),
      action,
    );
  }

  async function run() {
    const stop = new AbortController();
    const signal = AbortSignal.any([scene.signal, stop.signal]);
    if (room() === 0) list.replaceChildren();
    scene.report(undefined);
    try {
      while (!scan.isDone && room() > 0) {
        sayUnfinished(
          badge("searching"),
          button("Stop", () => stop.abort()),
        );
        const { partition } = scan;
        const found = await scan.step(room(), signal);
        list.append(...found.map((it) => scene.row(it, partition, scan.partitions !== 1)));
      }
    } catch (error) {
      if (!signal.aborted) scene.report(error);
    }
    if (scan.isDone) {
      const isCut = scan.found > list.childElementCount;
      const text = result(scan) + (isCut ? " The list has only the last of them." : "");
      scene.say(badge("done", "good"), h("span", {}, text), button("Search again", scene.refresh));
    } else {
      const note = room() === 0 ? "The list is full, and searching on empties it." : "";
      sayUnfinished(badge("stopped", "warn"), button("Search on", run), note);
    }
  }

  list.replaceChildren();
  run();
}
