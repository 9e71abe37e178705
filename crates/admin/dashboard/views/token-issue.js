// Issuing a token. Its secret is only ever in one card of the page: in no link, and in no storage.

import { request } from "../api/client.js";
import { h } from "../ui/dom.js";
import { ask, field, input, select } from "../ui/forms.js";
import { button, card, quoted, toast } from "../ui/widgets.js";

/** @typedef {{id: string, token: string}} Issued */

const HOUR_MS = 3_600_000;
const AUDIENCES = ["pico", "durable_streams", "kafka", "admin"];

/** Each kind of `access`, with the key of the scope that holds its names. */
const KINDS = [
  { kind: "stream", label: "Streams", key: "streams", prefixLabel: "Stream prefix" },
  { kind: "group", label: "Groups", key: "groups", prefixLabel: "Group prefix" },
  { kind: "tokens", label: "Tokens", key: "tokens", prefixLabel: "Token prefix" },
  { kind: "admin", label: "Cluster" },
];

/** @param {string} text */
function otherKeys(text) {
  try {
    const keys = JSON.parse(text.trim() || "{}");
    if (keys?.constructor === Object) return keys;
  } catch {}
  throw new Error('the other keys are a JSON object, as in {"ops": ["append"]}');
}

/** @param {import("../ui/forms.js").Values} values */
function scopeOf(values) {
  /** @type {Record<string, any>} */
  const scope = { access: {}, audiences: AUDIENCES.filter((audience) => values[audience]) };
  for (const { kind, key } of KINDS) {
    const flags = values[`${kind}Access`] !== "none" && values[`${kind}Access`];
    if (flags) scope.access[kind] = { read: flags.includes("r"), write: flags.includes("w") };
    if (key && (flags || values[`${kind}Prefix`].trim()))
      scope[key] = [{ prefix: values[`${kind}Prefix`].trim() }];
  }
  if (values.lifetime !== "never") scope.expiresAtMs = Date.now() + Number(values.lifetime);
  return { ...scope, ...otherKeys(values.other) };
}

function scopeFields() {
  const rights = KINDS.map(({ kind, label, prefixLabel }) => [
    field(
      label,
      select(`${kind}Access`, [
        ["none", "No access"],
        ["r", "Read"],
        ["w", "Write"],
        ["rw", "Read and write"],
      ]),
    ),
    prefixLabel && field(prefixLabel, input(`${kind}Prefix`, { placeholder: "all" })),
  ]);
  const lifetime = select("lifetime", [
    ["never", "Never"],
    [HOUR_MS, "In an hour"],
    [24 * HOUR_MS, "In a day"],
    [30 * 24 * HOUR_MS, "In 30 days"],
    [365 * 24 * HOUR_MS, "In a year"],
  ]);
  const audiences = AUDIENCES.map((audience) =>
    h("label", {}, input(audience, { type: "checkbox", checked: audience === "pico" }), audience),
  );
  return [
    h("div", { class: "pairs" }, rights, field("Expires", lifetime)),
    h("fieldset", {}, h("legend", {}, "Audiences"), audiences),
    field(
      "Other keys of its scope, as JSON",
      input("other", { placeholder: '{"ops": ["append"]}' }),
    ),
  ];
}

/**
 * @param {AbortSignal} signal
 * @param {(token: Issued) => void} onIssued
 */
export function askToIssue(signal, onIssued) {
  ask(signal, {
    title: "Issue a token",
    verb: "Issue",
    body: [field("Id", input("name", { required: true })), scopeFields()],
    async action(values) {
      const body = { id: values.name.trim(), scope: scopeOf(values) };
      onIssued(await request("POST", "/tokens", { body }));
      toast("The token was issued. Copy it now.");
    },
  });
}

/**
 * Adds a card with a secret, which stays until the user is done with it or leaves the view.
 *
 * @param {HTMLElement} parent
 * @param {Issued} issued
 */
export function showSecret(parent, { id, token }) {
  const secret = input("secret", { value: token, readonly: true, "aria-label": "Secret" });
  async function copy() {
    secret.select();
    try {
      await navigator.clipboard.writeText(token);
      toast("Copied.");
    } catch {
      toast("The browser would not copy it. It is selected, for you to copy.");
    }
  }
  const done = button("Done", () => element.remove());
  const element = card(
    "New token",
    h(
      "div",
      { class: "stack padded" },
      h("p", {}, "This is the only time that ", quoted(id), " is shown."),
      h("div", { class: "row secret" }, secret, button("Copy", copy, { kind: "primary" }), done),
    ),
  );
  parent.prepend(element);
}
