// What both scripts need: their flags, and JSON over `fetch`.
import { parseArgs } from "node:util";

/**
 * @param {string} message
 * @returns {never}
 */
function fail(message) {
  console.error(message);
  process.exit(1);
}

/**
 * Reads `--ds-url`, and a whole number for each key of `defaults`.
 * @param {Record<string, number>} defaults
 */
export function readOptions(defaults) {
  const names = Object.keys(defaults);
  const usage = `Flags: [--ds-url URL] ${names.map((name) => `[--${name} N]`).join(" ")}`;
  /** @type {Record<string, {type: "string"}>} */
  const options = { "ds-url": { type: "string" } };
  for (const name of names) options[name] = { type: "string" };
  try {
    const { "ds-url": url, ...given } = parseArgs({ options }).values;
    const counts = { ...defaults };
    for (const [name, text] of Object.entries(given)) {
      if (!/^\d+$/.test(text ?? "")) fail(usage);
      counts[name] = Number(text);
    }
    const root = url || process.env.DS_URL || "http://127.0.0.1:4437/_ds";
    return { root: root.replace(/\/+$/, ""), counts };
  } catch {
    fail(usage);
  }
}

/**
 * Sends a request. A failure ends the script, unless its status is in `allow`.
 * @param {string} method
 * @param {string} url
 * @param {{body?: object, token?: string, allow?: number[]}} [options]
 */
export async function send(method, url, { body, token, allow = [] } = {}) {
  const sent = new Headers({ "Content-Type": "application/json" });
  if (token) sent.set("Authorization", `Bearer ${token}`);
  const response = await fetch(url, { method, headers: sent, body: JSON.stringify(body) }).catch(
    () => fail(`Cannot reach ${url}. Is \`pico serve\` running?`),
  );
  const { ok, status, headers } = response;
  const text = await response.text();
  if (!ok && !allow.includes(status)) fail(`The node answered ${status} for ${url}: ${text}`);
  return { ok, headers, json: ok && text ? JSON.parse(text) : undefined };
}
