// Binary fields, to and from hex.

/** @import { Field } from "../api/types.js" */

const ROW_BYTES = 16;

const CONTROL = /(?![\t\n\r])\p{Cc}/gu;

/** Bytes can be valid UTF-8 by chance. Text has few control characters. @param {Field} field */
export function isBinary({ encoding, data }) {
  if (encoding === "base64") return true;
  const controls = data.match(CONTROL)?.length ?? 0;
  return controls > Math.max(1, data.length / 5) || (controls > 0 && controls === data.length);
}

/** Bytes that are not UTF-8 become U+FFFD. @param {Field} field */
export const textOf = (field) =>
  field.encoding === "utf8" ? field.data : new TextDecoder().decode(bytesOf(field));

/** @param {Field} field */
export function bytesOf({ encoding, data }) {
  if (encoding === "utf8") return new TextEncoder().encode(data);
  return Uint8Array.from(atob(data), (character) => character.charCodeAt(0));
}

/** @param {Uint8Array} bytes */
export const hex = (bytes) =>
  Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

/** Rows of position, hex and ASCII. @param {Uint8Array} bytes */
export function hexDump(bytes) {
  const rows = [];
  for (let start = 0; start < bytes.length; start += ROW_BYTES) {
    const row = bytes.subarray(start, start + ROW_BYTES);
    const ascii = String.fromCharCode(...row).replace(/[^ -~]/g, ".");
    rows.push(`${start.toString(16).padStart(6, "0")}  ${hex(row).padEnd(3 * ROW_BYTES)} ${ascii}`);
  }
  return rows.join("\n");
}

/**
 * @param {string} text
 * @returns The same bytes in base64.
 */
export function fromHex(text) {
  const digits = text.replace(/\s/g, "");
  if (digits.length % 2 === 1 || /[^0-9a-f]/i.test(digits)) {
    throw new Error("hex is pairs of the digits 0 to 9 and a to f");
  }
  return btoa(digits.replace(/../g, (pair) => String.fromCharCode(Number.parseInt(pair, 16))));
}
