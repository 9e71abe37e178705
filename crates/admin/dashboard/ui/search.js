// The form that narrows a list to the names that begin with some text.

import { form, input, submit } from "./forms.js";
import { currentLink, link } from "./links.js";

/** The list opens at its first page, and keeps its other filters. @param {string | null} prefix */
export function prefixSearch(prefix) {
  /** @param {import("./forms.js").Values} values */
  function search(values) {
    const { page, params } = currentLink();
    const kept = Object.fromEntries(params);
    location.assign(link(page, { ...kept, page: null, prefix: values.prefix.trim() }));
  }
  const attributes = { placeholder: "Prefix", "aria-label": "Prefix", class: "search" };
  return form("row", search, input("prefix", { value: prefix, ...attributes }), submit("Go"));
}
