// The dialog that makes a stream.

import { request } from "../api/client.js";
import { h } from "../ui/dom.js";
import { ask, field, input, select } from "../ui/forms.js";
import { link } from "../ui/links.js";
import { toast } from "../ui/widgets.js";

/** The API takes any path as it is, and these are far more often slips than meant. @param {string} name */
function checkName(name) {
  if (name === "" || name.endsWith("/")) {
    throw new Error("that is only a folder; add the stream's own name after the last slash");
  }
  if (/\/\/|\s\/|\/\s/.test(name)) {
    throw new Error("the name has two slashes in a row, or a space next to a slash");
  }
}

/**
 * @param {AbortSignal} signal
 * @param {string} folder
 */
export function askToCreate(signal, folder) {
  /** @type {(text: string, unit: number) => number | undefined} */
  const scaled = (text, unit) => (text ? Math.round(Number(text) * unit) : undefined);
  const limit = { type: "number", min: 0, step: "any", placeholder: "unlimited" };
  const name = input("name", { value: folder, required: true });
  ask(signal, {
    title: "New stream",
    verb: "Create",
    body: [
      field("Name", name),
      h(
        "div",
        { class: "pairs" },
        field("Content type", input("contentType", { value: "application/json", required: true })),
        field(
          "Partitions",
          input("partitions", { type: "number", min: 1, value: 1, required: true }),
        ),
        field("Retention in hours", input("hours", limit)),
        field("Retention in MiB", input("mebibytes", limit)),
        field(
          "Compacted by key",
          select("compact", [
            ["false", "No"],
            ["true", "Yes"],
          ]),
        ),
      ),
    ],
    async action({ name: typed, contentType, partitions, hours, mebibytes, compact }) {
      const name = typed.trim();
      checkName(name);
      const body = {
        name,
        contentType: contentType.trim(),
        compact: compact === "true",
        partitions: Number(partitions),
        retentionMs: scaled(hours, 3_600_000),
        retentionBytes: scaled(mebibytes, 2 ** 20),
      };
      const stream = await request("POST", "/topics", { body });
      if (stream.existed) throw new Error(`a stream named ${stream.name} exists already`);
      toast(
        `Created ${stream.name}${name === typed ? "" : ", without the space around its name"}.`,
      );
      location.assign(link("stream", { name: stream.name }));
    },
  });
  name.setSelectionRange(folder.length, folder.length);
}
