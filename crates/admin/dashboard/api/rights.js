// What the signed-in token may do. The node decides, so the page knows none of the rules of scopes.

import { request, session, statusOf } from "./client.js";

/**
 * @typedef {object} Rights
 * @property {string | null} token Its id. With auth off there is none.
 * @property {(op: string) => boolean} may On the name. If none was given, on some name.
 * @property {(op: string) => boolean} mayAll On every name that begins with the name.
 */

const KEPT_MAX = 1000;

/** A token's scope never changes, so answers are kept. @type {Map<string, Promise<Rights>>} */
const answers = new Map();
let answersAreFor = session.token;

/**
 * @param {string | undefined} name
 * @returns {Promise<Rights>}
 */
async function ask(name) {
  const reply = await request("GET", "/rights", { query: { name } }).catch((error) => {
    // Only a token that may do nothing at all is refused.
    if (statusOf(error) === 403) return { token: null, ops: [], opsOnAll: [] };
    throw error;
  });
  return {
    token: reply.token,
    may: (op) => reply.ops.includes(op),
    mayAll: (op) => reply.opsOnAll.includes(op),
  };
}

/** @param {string} name Of a stream, group, token or transactional id, or a prefix. */
export function rightsTo(name = "") {
  if (answersAreFor !== session.token || answers.size >= KEPT_MAX) answers.clear();
  answersAreFor = session.token;
  const answer = answers.get(name) ?? ask(name);
  answers.set(name, answer);
  answer.catch(() => answers.delete(name));
  return answer;
}
