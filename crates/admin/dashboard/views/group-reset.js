// The dialog that moves a group's offsets in one stream.

import { groupPath, request } from "../api/client.js";
import { h } from "../ui/dom.js";
import { plural } from "../ui/format.js";
import { ask, field, input, select } from "../ui/forms.js";
import { wholeNumber } from "../ui/links.js";
import { quoted, toast } from "../ui/widgets.js";

/** @param {string} text As in `0, 2`. With none, all are meant. */
function partitionsIn(text) {
  const partitions = text.match(/[^\s,]+/g)?.map(wholeNumber);
  if (partitions?.includes(undefined)) throw new Error("partitions are whole numbers, as in 0, 2");
  return partitions;
}

/** @param {import("../ui/forms.js").Values} values */
function target({ to, offset, time }) {
  if (to === "offset") return { offset: Number(offset) };
  return to === "time" ? { timestamp: new Date(time).getTime() } : to;
}

/** The choice of where to, and the field that goes with it. */
function targetFields() {
  const choice = select("to", [
    ["earliest", "The oldest record, to read all again"],
    ["latest", "The end, to skip all that is unread"],
    ["offset", "An offset"],
    ["time", "A time"],
  ]);
  const offset = input("offset", { type: "number", min: 0, required: true });
  const time = input("time", { type: "datetime-local", step: 1, required: true });
  const details = new Map([
    [offset, field("Offset", offset)],
    [time, field("Time", time)],
  ]);
  function showChosen() {
    for (const [control, label] of details) {
      control.disabled = control.name !== choice.value;
      label.hidden = control.disabled;
    }
  }
  choice.onchange = showChosen;
  showChosen();
  return [field("Move to", choice), [...details.values()]];
}

/**
 * @param {AbortSignal} signal
 * @param {string} group
 * @param {string[]} streams To suggest.
 * @param {() => void} onReset
 */
export function askToReset(signal, group, streams, onReset) {
  const options = streams.map((value) => h("option", { value }));
  ask(signal, {
    title: "Reset this group's offsets?",
    verb: "Reset",
    destroys: true,
    body: [
      h("p", {}, quoted(group), " will go on from the new offsets. The old ones are not kept."),
      field("Stream", input("stream", { value: streams[0], list: "streams", required: true })),
      h("datalist", { id: "streams" }, options),
      field("Partitions", input("partitions", { placeholder: "all" })),
      targetFields(),
    ],
    async action(values) {
      const body = {
        topic: streams.includes(values.stream) ? values.stream : values.stream.trim(),
        partitions: partitionsIn(values.partitions),
        to: target(values),
      };
      const moved = await request("POST", `${groupPath(group)}/offsets/reset`, { body });
      toast(`Reset ${plural(moved.partitions.length, "partition")}.`);
      onReset();
    },
  });
}
