import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

assert.ok(process.env.DS_URL, "Set DS_URL, for example to http://127.0.0.1:4437/_ds");

export const baseUrl = process.env.DS_URL.replace(/\/+$/, "");

/** How long to wait for something that should happen at once. Only a failure waits it out. */
export const PATIENCE_MS = 30_000;

/** Options for a test, so that one that hangs fails. */
export const bounded = { timeout: 4 * PATIENCE_MS };

export const freshUrl = () => `${baseUrl}/tests/${randomUUID()}`;

/** Repeats `check` until it stops throwing, and returns its result. */
export async function eventually(check) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await sleep(25);
    }
  }
}
