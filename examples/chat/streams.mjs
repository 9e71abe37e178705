// The part of the Durable Streams protocol that the chat writes with, over plain `fetch`.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

const JSON_TYPE = { "Content-Type": "application/json" };
const ATTEMPTS = 6;

/** An error with the HTTP status that the page should get for it. */
export class HttpError extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * Sends a request, and sends it again if the node is away or busy. Every request in this file is
 * safe to repeat.
 * @param {string} url
 * @param {RequestInit} [init]
 */
async function send(url, init) {
  let failure = "";
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    if (attempt > 0) await sleep(50 * 2 ** attempt);
    try {
      const response = await fetch(url, { ...init, signal: AbortSignal.timeout(10_000) });
      const { status, headers } = response;
      const body = await response.text();
      if (response.ok) return { headers, body };
      failure = `The node answered ${status} for ${url}: ${body}`;
      if (status < 500 && status !== 429) throw new HttpError(status, failure);
    } catch (error) {
      if (error instanceof HttpError) throw error;
      failure = `Cannot reach ${new URL(url).origin}. Is \`pico serve\` running?`;
    }
  }
  throw new HttpError(502, failure);
}

/** @param {string} url */
export async function create(url) {
  await send(url, { method: "PUT", headers: JSON_TYPE });
}

/**
 * Creates a stream that begins with everything `source` holds before `offset`.
 * @param {string} url
 * @param {string} source
 * @param {string} offset
 */
export async function fork(url, source, offset) {
  const from = { "Stream-Forked-From": new URL(source).pathname, "Stream-Fork-Offset": offset };
  await send(url, { method: "PUT", headers: { ...JSON_TYPE, ...from } });
}

/**
 * Reads a whole conversation, and the offset of its end.
 * @param {string} url
 */
export async function read(url) {
  /** @type {import("./public/app.js").ChatEvent[]} */
  let events = [];
  let offset = "-1";
  for (;;) {
    const { headers, body } = await send(`${url}?${new URLSearchParams({ offset })}`);
    events = events.concat(JSON.parse(body));
    offset = headers.get("Stream-Next-Offset") ?? "";
    if (headers.has("Stream-Up-To-Date")) return { events, offset };
  }
}

/**
 * Returns an idempotent `append`; await each call before the next. The appends are numbered, so
 * the node stores one only once, even if its acknowledgement is lost and `send` repeats it.
 * @param {string} url
 * @returns {(event: import("./public/app.js").ChatEvent) => Promise<void>}
 */
export function producer(url) {
  const identity = { "Producer-Id": randomUUID(), "Producer-Epoch": "0" };
  let seq = 0;
  return async (event) => {
    const headers = { ...JSON_TYPE, ...identity, "Producer-Seq": String(seq++) };
    await send(url, { method: "POST", headers, body: JSON.stringify(event) });
  };
}
