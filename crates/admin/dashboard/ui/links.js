// What is on screen is in the URL's fragment, as in `#/stream?name=/orders&offset=7`.

import { queryString } from "../api/client.js";

/** @import { Query } from "../api/client.js" */

/**
 * @param {string} page
 * @param {Query} params
 */
export const link = (page, params = {}) => `#/${page}${queryString(params).replaceAll("%2F", "/")}`;

export function currentLink() {
  const [page, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return { page, params: new URLSearchParams(query.join("?")) };
}

/** Changes the link without drawing the view anew. @param {string} href */
export function remember(href) {
  if (href !== location.hash) history.pushState(null, "", href);
}

/**
 * Changes one parameter of the link, and adds no step to the history.
 *
 * @param {string} name
 * @param {string} value Empty to remove it.
 */
export function setParam(name, value) {
  const { page, params } = currentLink();
  history.replaceState(null, "", link(page, { ...Object.fromEntries(params), [name]: value }));
}

/** A parameter or a field as a whole number, if it is one. @param {string | null} text */
export function wholeNumber(text) {
  return text && /^\d+$/.test(text) ? Math.min(Number(text), Number.MAX_SAFE_INTEGER) : undefined;
}
