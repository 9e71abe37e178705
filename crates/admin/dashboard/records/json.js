// Indents JSON by its tokens, never by its values: parsing would round large numbers, reorder
// keys and drop repeated ones.

import { h } from "../ui/dom.js";

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^\s{}[\],:"]+/g;
/** Indentation stops growing here, or deep nesting would take quadratic room. */
const DEPTH_MAX = 32;
/** Colour takes an element for each token. */
const COLOURED_TOKENS_MAX = 10_000;

/** @param {string} text */
export function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/**
 * @param {string} token
 * @param {string} [next]
 */
function kindOf(token, next) {
  if (token.startsWith('"')) return next === ":" ? "json-key" : "json-string";
  return "{}[],:".includes(token) ? null : "json-literal";
}

/** @param {string} text Valid JSON. */
export function formatJson(text) {
  const tokens = text.match(TOKEN) ?? [];
  const isColoured = tokens.length <= COLOURED_TOKENS_MAX;
  let depth = 0;
  const parts = tokens.flatMap((token, index) => {
    const previous = tokens[index - 1];
    const opened = previous === "{" || previous === "[";
    const closes = token === "}" || token === "]";
    depth += Number(opened) - Number(closes);
    // An empty object or array stays on one line.
    const breaks = previous === "," || opened !== closes;
    const space = breaks
      ? `\n${"  ".repeat(Math.min(depth, DEPTH_MAX))}`
      : previous === ":"
        ? " "
        : "";
    const kind = isColoured && kindOf(token, tokens[index + 1]);
    return kind ? [space, h("span", { class: kind }, token)] : [space + token];
  });
  return isColoured ? parts : parts.join("");
}
