// One record: a line that opens to show all of it.

import { h, patch } from "../ui/dom.js";
import { bytes, dateTime } from "../ui/format.js";
import { failure } from "../ui/live.js";
import { button, muted } from "../ui/widgets.js";
import { bytesOf, hex, hexDump, isBinary } from "./bytes.js";
import { formatJson, isJson } from "./json.js";

/** @import { Field, StreamRecord } from "../api/types.js" */

const PREVIEW_CHARACTERS = 240;

/** @param {Field | null} field */
function preview(field) {
  if (!field) return "";
  if (isBinary(field)) return muted(hex(bytesOf(field).subarray(0, PREVIEW_CHARACTERS / 3)));
  return field.data.slice(0, PREVIEW_CHARACTERS);
}

/** @param {Field | null} field */
function content(field) {
  if (!field || field.size === 0) return muted(field ? "empty" : "null");
  if (isBinary(field)) return h("pre", { class: "hex" }, hexDump(bytesOf(field)));
  return h("pre", {}, !field.truncated && isJson(field.data) ? formatJson(field.data) : field.data);
}

/** @param {StreamRecord} record */
function isCut({ key, value, headers }) {
  return [key, value, ...headers.map((header) => header.value)].some((field) => field?.truncated);
}

/** @param {StreamRecord} record */
function fields({ key, value, headers }) {
  /** @type {(label: string | Node[], field: Field | null) => Node[]} */
  const entry = (label, field) => [
    h("dt", {}, label),
    h(
      "dd",
      {},
      content(field),
      field?.truncated && muted(`Only the start of its ${bytes(field.size)} is shown.`),
    ),
  ];
  return h(
    "dl",
    {},
    key && entry("Key", key),
    headers.map(({ name, value }) => entry([new Text("Header "), h("bdi", {}, name)], value)),
    entry("Value", value),
  );
}

/**
 * @param {StreamRecord} record
 * @param {string} href A link to it.
 * @param {() => Promise<StreamRecord>} loadWhole
 */
export function recordRow(record, href, loadWhole) {
  const summary = h(
    "summary",
    {},
    h("span", { class: "offset" }, record.offset),
    h("span", { class: "time" }, dateTime(record.timestamp)),
    h("bdi", { class: "key" }, preview(record.key)),
    h("bdi", { class: "value" }, record.value ? preview(record.value) : muted("null")),
    h("span", { class: "size" }, bytes(record.value?.size ?? 0)),
  );
  const body = h("div", { class: "body" });
  const permalink = () => h("a", { href }, "Link to this record");

  /** @param {unknown} [error] From the last try to load all of it. */
  function showListed(error) {
    const more = isCut(record) && button("Load the whole record", showWhole);
    patch(body, [
      fields(record),
      !!error && failure(error),
      h("div", { class: "row" }, more, permalink()),
    ]);
  }
  function showWhole() {
    loadWhole().then((whole) => {
      summary.focus({ preventScroll: true });
      body.replaceChildren(fields(whole), h("div", { class: "row" }, permalink()));
    }, showListed);
  }
  // Most records are never opened, so they are not formatted until they are.
  const ontoggle = () => body.hasChildNodes() || showListed();
  return h("details", { class: "record", "data-offset": record.offset, ontoggle }, summary, body);
}
