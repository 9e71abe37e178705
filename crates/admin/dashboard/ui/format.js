// Numbers and times, for people.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const ROUGH = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const DOLLARS = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });

/** @param {number} value */
export const count = (value) => WHOLE.format(value);

/** As in `12.3K`. @param {number} value */
export const short = (value) => SHORT.format(Math.round(value * 100) / 100);

/** @param {number} value */
export const dollars = (value) => (value > 0 && value < 0.005 ? "< $0.01" : DOLLARS.format(value));

/**
 * @param {number} value
 * @param {string} noun
 */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} size */
export function bytes(size) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), units.length - 1);
  return `${power === 0 ? count(size) : ROUGH.format(size / 1024 ** power)} ${units[power]}`;
}

/** @type {[string, number][]} */
const TIME_UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
  ["s", 1000],
];

/** @param {number} ms */
export function duration(ms) {
  const [unit, unitMs] = TIME_UNITS.find(([, unitMs]) => ms >= unitMs) ?? ["ms", 1];
  return `${ROUGH.format(ms / unitMs)} ${unit}`;
}

/** As in `2030-01-31 12:00:00.000`, in the browser's time zone. @param {number} unixMs */
export function dateTime(unixMs) {
  const local = new Date(unixMs - new Date(unixMs).getTimezoneOffset() * 60_000);
  // A producer may give a record any timestamp at all.
  if (Number.isNaN(local.getTime())) return `${unixMs} ms`;
  return local.toISOString().replace("T", " ").slice(0, -1);
}

/** @param {number} unixMs */
export const clock = (unixMs) => dateTime(unixMs).slice(-12, -4);

/** The time of day, with the date unless that is today's. @param {number} unixMs */
export function moment(unixMs) {
  const [day, today] = [unixMs, Date.now()].map((ms) => dateTime(ms).split(" ")[0]);
  return day === today ? clock(unixMs) : `${day} ${clock(unixMs)}`;
}

/** As in `node 1` or `nodes 1 and 2`. @param {number[]} ids */
export const nodeNames = (ids) =>
  `${ids.length === 1 ? "node" : "nodes"} ${new Intl.ListFormat("en").format(ids.map(String))}`;

/** @param {number | null} id */
export const nodeName = (id) => (id === null ? "no node" : `node ${id}`);

/** An error's message, with a capital and a full stop. @param {unknown} error */
export function sentence(error) {
  const text = error instanceof Error ? error.message : String(error);
  return `${text.charAt(0).toUpperCase()}${text.slice(1).replace(/\.$/, "")}.`;
}
