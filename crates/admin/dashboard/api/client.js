// Requests to the admin API. The token lives in this tab's storage, and travels only as a header.

import { stored } from "../ui/storage.js";

/** Longer than a node waits for another, so that its own explanation comes first. */
const TIMEOUT_MS = 15_000;

const savedToken = stored("sessionStorage", "pico.token");

export const session = {
  get token() {
    return savedToken.get();
  },
  set token(token) {
    savedToken.set(token);
  },
  /** Called on a 401. */
  onRefused() {},
};

export class ApiError extends Error {
  /**
   * @param {number} status 0 if there was no answer.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The HTTP status behind an error, if there is one. @param {unknown} error */
export const statusOf = (error) => (error instanceof ApiError ? error.status : undefined);

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

/** Leaves out what is unset. @param {Query} query */
export function queryString(query) {
  const pairs = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  const text = pairs.map(([name, value]) => `${name}=${encodeURIComponent(String(value))}`);
  return text.length > 0 ? `?${text.join("&")}` : "";
}

/**
 * @param {string} method
 * @param {string} path Under `/admin`.
 * @param {{query?: Query, body?: object, signal?: AbortSignal, token?: string}} options
 *   `token` is one to try instead of the session's.
 * @returns {Promise<any>} The reply, parsed if it is JSON.
 */
export async function request(method, path, { query = {}, body, signal, token } = {}) {
  const headers = new Headers(body && { "Content-Type": "application/json" });
  const bearer = token ?? session.token;
  if (bearer) headers.set("Authorization", `Bearer ${bearer}`);
  const timeout = AbortSignal.timeout(TIMEOUT_MS);
  let response;
  let text;
  try {
    response = await fetch(`admin${path}${queryString(query)}`, {
      method,
      headers,
      body: JSON.stringify(body),
      signal: signal ? AbortSignal.any([signal, timeout]) : timeout,
    });
    text = await response.text();
  } catch {
    signal?.throwIfAborted();
    const doubt = method === "GET" ? "" : ", so the change may or may not have been made";
    throw new ApiError(0, `the node did not answer${doubt}`);
  }
  signal?.throwIfAborted();
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const reply = isJson && text ? JSON.parse(text) : text;
  if (response.ok) return reply;
  if (response.status === 401 && !token) session.onRefused();
  throw new ApiError(response.status, reply.error ?? `the answer was HTTP ${response.status}`);
}

/**
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {Query} [query]
 */
export const get = (path, signal, query) => request("GET", path, { signal, query });

/** @param {string} name */
export const streamPath = (name) => `/topics/${encodeURIComponent(name)}`;

/**
 * @param {string} name
 * @param {number} index
 */
export const partitionPath = (name, index) => `${streamPath(name)}/partitions/${index}`;

/** @param {string} id */
export const groupPath = (id) => `/groups/${encodeURIComponent(id)}`;

/** @param {string} name */
export const subscriptionPath = (name) => `/subscriptions/${encodeURIComponent(name)}`;
