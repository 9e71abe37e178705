// Derives a signed stream token from a parent token, offline:
//   PICO_TOKEN=… node sign.mjs /chats/jo [OP…]
import { createPrivateKey } from "node:crypto";
import { existsSync, realpathSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { SignJWT } from "jose";

/** @typedef {"read" | "head" | "list" | "create" | "append" | "trim" | "close" | "delete"} Op */

const LIFETIME_MAX_SEC = 24 * 3600;
/** What goes before an Ed25519 seed to make it a PKCS #8 key (RFC 8410). */
const PKCS8_HEADER = Buffer.from("302e020100300506032b657004220420", "hex");

/**
 * A token that can do no more than its parent, and dies with it.
 *
 * @param {string} parent A token from `pico admin tokens issue`.
 * @param {{ stream: string, prefix?: never } | { prefix: string, stream?: never }} streams
 * @param {{ ops?: Op[], lifetimeSec?: number }} [options]
 * @returns {Promise<string>}
 */
export async function sign(parent, streams, { ops = ["read"], lifetimeSec = 900 } = {}) {
  const parts = /^([\w-]+)\.([\w-]{43})$/.exec(parent);
  if (!parts) throw new TypeError("the parent is not a token from `pico admin tokens issue`");
  if (!(lifetimeSec > 0 && lifetimeSec <= LIFETIME_MAX_SEC)) {
    throw new RangeError("a signed token lives for at most 24 hours");
  }
  const [id, seed] = parts.slice(1).map((part) => Buffer.from(part, "base64url"));
  const der = Buffer.concat([PKCS8_HEADER, seed]);
  return new SignJWT({ ...streams, ops })
    .setProtectedHeader({ alg: "EdDSA", kid: id.toString() })
    .setExpirationTime(Math.floor(Date.now() / 1000 + lifetimeSec))
    .sign(createPrivateKey({ key: der, format: "der", type: "pkcs8" }));
}

const [, script, stream, ...ops] = process.argv;
if (existsSync(script ?? "") && realpathSync(script) === fileURLToPath(import.meta.url)) {
  const parent = process.env.PICO_TOKEN;
  if (!parent || !stream) {
    console.error("usage: PICO_TOKEN=… node sign.mjs STREAM [OP…]");
    process.exit(2);
  }
  const options = ops.length > 0 ? { ops: /** @type {Op[]} */ (ops) } : {};
  console.log(await sign(parent, { stream }, options));
}
