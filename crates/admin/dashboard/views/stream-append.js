// The dialog that appends a record.

import { request, streamPath } from "../api/client.js";
import { fromHex } from "../records/bytes.js";
import { h } from "../ui/dom.js";
import { ask, field, input, select } from "../ui/forms.js";
import { quoted, toast } from "../ui/widgets.js";

/** @import { StreamDetail } from "../api/types.js" */
/** @import { Target } from "./stream-actions.js" */

/** @param {string} text A `name: value` on each line. */
function parseHeaders(text) {
  const lines = text.split(/\r?\n/).filter((line) => line.trim());
  return lines.map((line) => {
    const colon = line.indexOf(":");
    if (colon < 1) throw new Error("write each header as name: value");
    return { name: line.slice(0, colon).trim(), value: { data: line.slice(colon + 1).trim() } };
  });
}

/**
 * @param {Target} target
 * @param {StreamDetail | undefined} detail
 * @param {(partition: number) => void} onAppended
 */
export function askToAppend(target, detail, onAppended) {
  const { stream, streamId } = target;
  const isDivided = detail?.partitions !== 1;
  const routing = `A record with a key goes to its key's partition, and one without to partition ${target.partition}.`;
  /** @type {(name: string, rows: number, placeholder?: string) => HTMLElement} */
  const area = (name, rows, placeholder) =>
    h("textarea", { name, rows, placeholder, spellcheck: "false" });
  ask(target.signal, {
    title: "Append a record",
    verb: "Append",
    body: [
      h("p", {}, "It goes at the end of ", quoted(stream), ". ", isDivided && routing),
      field("Value", area("value", 6)),
      h(
        "div",
        { class: "pairs" },
        field("Key", input("key", detail?.compact ? { required: true } : { placeholder: "none" })),
        field(
          "Written as",
          select("encoding", [
            ["utf8", "Text"],
            ["hex", "Hex"],
            ["base64", "Base64"],
          ]),
        ),
      ),
      field("Headers", area("headers", 2, "name: value")),
    ],
    async action({ value, encoding, key, headers }) {
      const body = {
        key: key ? { data: key } : null,
        value:
          encoding === "hex"
            ? { data: fromHex(value), encoding: "base64" }
            : { data: value, encoding },
        headers: parseHeaders(headers),
      };
      const path = `${key ? streamPath(stream) : target.path}/records`;
      const { partition, offset } = await request("POST", path, { body, query: { streamId } });
      toast(`Appended at offset ${offset}${isDivided ? ` of partition ${partition}` : ""}.`);
      onAppended(partition);
    },
  });
}
