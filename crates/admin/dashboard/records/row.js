// One record: a line that opens to show all of it.

import { h, patch } from "../ui/dom.js";
import { bytes, count, dateTime } from "../ui/format.js";
import { failure } from "../ui/live.js";
import { button, muted } from "../ui/widgets.js";
import { bytesOf, hex, hexDump, isBinary, textOf } from "./bytes.js";
import { formatJson, isJson } from "./json.js";

/** @import { Field, StreamRecord } from "../api/types.js" */

/** @typedef {"text" | "hex"} Form */

const PREVIEW_CHARACTERS = 240;

/** @param {Field | null} field */
function preview(field) {
  if (!field) return "";
  if (isBinary(field)) return muted(hex(bytesOf(field).subarray(0, PREVIEW_CHARACTERS / 3)));
  return field.data.slice(0, PREVIEW_CHARACTERS);
}

/**
 * @param {Field | null} field
 * @param {Form} [form] By default, the one that suits it.
 */
function content(field, form) {
  if (!field || field.size === 0) return muted(field ? "empty" : "null");
  if (form ? form === "hex" : isBinary(field)) {
    return h("pre", { class: "hex", tabindex: 0 }, hexDump(bytesOf(field)));
  }
  const text = textOf(field);
  return h("pre", {}, !field.truncated && isJson(text) ? formatJson(text) : text);
}

/** @param {StreamRecord} record */
const fieldsOf = ({ key, value, headers }) => [key, value, ...headers.map((it) => it.value)];

/**
 * @param {StreamRecord} record
 * @param {Form} [form]
 */
function fields({ key, value, headers, headerCount }, form) {
  /** @type {(label: string | Node[], field: Field | null) => Node[]} */
  const entry = (label, field) => [
    h("dt", {}, label),
    h(
      "dd",
      {},
      content(field, form),
      field?.truncated && muted(`Only the start of its ${bytes(field.size)} is shown.`),
    ),
  ];
  return h(
    "dl",
    {},
    key && entry("Key", key),
    headers.map(({ name, value }) => entry([new Text("Header "), h("bdi", {}, name)], value)),
    headerCount > headers.length && [
      h("dt", {}, "Other headers"),
      h("dd", {}, muted(`${count(headerCount - headers.length)} more are not shown.`)),
    ],
    entry("Value", value),
  );
}

/**
 * @param {StreamRecord} listed
 * @param {object} context
 * @param {number} [context.partition] Given if the list has records of several.
 * @param {string} context.href A link to it.
 * @param {() => Promise<StreamRecord>} context.loadWhole
 */
export function recordRow(listed, { partition, href, loadWhole }) {
  const summary = h(
    "summary",
    {},
    partition !== undefined && h("span", { class: "partition" }, `partition ${partition}`),
    h("span", { class: "offset" }, listed.offset),
    h("span", { class: "time" }, dateTime(listed.timestamp)),
    h("bdi", { class: "key" }, preview(listed.key)),
    h("bdi", { class: "value" }, listed.value ? preview(listed.value) : muted("null")),
    h("span", { class: "size" }, listed.value && bytes(listed.value.size)),
  );
  const body = h("div", { class: "body" });
  let record = listed;
  /** @type {Form | undefined} */
  let form;

  /** @param {unknown} [error] From the last try to load all of it. */
  function draw(error) {
    const isHex = form ? form === "hex" : fieldsOf(record).some((it) => it && isBinary(it));
    const isCut = record === listed && fieldsOf(record).some((it) => it?.truncated);
    const other = isHex ? "text" : "hex";
    const switcher = button(`Show as ${other}`, () => {
      form = other;
      draw();
    });
    patch(body, [
      fields(record, form),
      !!error && failure(error),
      h(
        "div",
        { class: "row" },
        switcher,
        isCut && button("Load the whole record", showWhole),
        h("a", { href }, "Link to this record"),
      ),
    ]);
  }
  function showWhole() {
    loadWhole().then((whole) => {
      summary.focus({ preventScroll: true });
      record = whole;
      body.replaceChildren();
      draw();
    }, draw);
  }
  // Most records are never opened, so they are not formatted until they are.
  const ontoggle = () => body.hasChildNodes() || draw();
  return h("details", { class: "record", "data-offset": listed.offset, ontoggle }, summary, body);
}
