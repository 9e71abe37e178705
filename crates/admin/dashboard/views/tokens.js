// The cluster's tokens: what each may do, and revoking one.

import { get, request } from "../api/client.js";
import { rightsTo } from "../api/rights.js";
import { h } from "../ui/dom.js";
import { bytes, count, dateTime } from "../ui/format.js";
import { ask } from "../ui/forms.js";
import { offer, scopedList, withRights } from "../ui/rights.js";
import { prefixSearch } from "../ui/search.js";
import { badge, card, empty, heading, muted, name, quoted, table, toast } from "../ui/widgets.js";
import { askToIssue, showSecret } from "./token-issue.js";

/** @import { Matcher, Page, Scope, Token } from "../api/types.js" */
/** @typedef {Token & {isOwn: boolean, mayRevoke: boolean}} Row */

const PAGE_SIZE = 20;

/** @param {number} unixMs */
const minute = (unixMs) => dateTime(unixMs).slice(0, -7);

/** @param {Matcher} matcher */
const pattern = (matcher) => ("exact" in matcher ? matcher.exact : `${matcher.prefix}*`);

/** A line for each part that it has. @param {Scope} scope */
function scopeLines({ access, ops, rates, ...scope }) {
  const bundles = Object.entries(access).flatMap(([kind, flags]) =>
    [flags.read && `${kind} read`, flags.write && `${kind} write`].filter((text) => !!text),
  );
  const limits = [
    rates?.requestsPerSec && `${count(rates.requestsPerSec)} requests/s`,
    rates?.bytesPerSec && `${bytes(rates.bytesPerSec)}/s`,
  ];
  const parts = {
    Grants: [...bundles, ...ops],
    [scope.autoPrefix ? "Streams, by relative names" : "Streams"]: scope.streams.map(pattern),
    Groups: scope.groups.map(pattern),
    Tokens: scope.tokens.map(pattern),
    Transactions: scope.transactions?.map(pattern) ?? [],
    Audiences: scope.audiences,
    Rates: limits.filter(Boolean),
  };
  return Object.entries(parts)
    .filter(([, items]) => items.length > 0)
    .map(([label, items]) => h("span", {}, muted(`${label}: `), h("bdi", {}, items.join(", "))));
}

/** @param {Row} token */
function summary({ id, isOwn, scope }) {
  return [
    h("div", { class: "share" }, h("strong", {}, name(id)), isOwn && badge("yours")),
    h("div", { class: "scope" }, scopeLines(scope)),
  ];
}

/**
 * @param {Row[]} tokens
 * @param {(token: Row) => void} onRevoke
 */
function tokenTable(tokens, onRevoke) {
  /** @param {Row} token */
  const revoke = (token) =>
    offer({ label: "Revoke", may: token.mayRevoke, run: () => onRevoke(token), kind: "danger" });
  /** @param {Row} token */
  const issued = ({ createdAtMs, issuedBy }) => [
    minute(createdAtMs),
    issuedBy !== null && muted(name(`by ${issuedBy}`)),
  ];
  return table(tokens, (token) => token.id, [
    ["Token", "wide", summary],
    ["Issued", "extra tight", issued],
    ["Expires", "extra", ({ scope }) => (scope.expiresAtMs ? minute(scope.expiresAtMs) : "never")],
    ["Actions", "number", revoke],
  ]);
}

/**
 * @param {AbortSignal} signal
 * @param {Row} token
 * @param {() => void} onRevoked
 */
function askToRevoke(signal, { id, isOwn }, onRevoked) {
  ask(signal, {
    title: "Revoke this token?",
    verb: "Revoke",
    destroys: true,
    body: [
      h(
        "p",
        {},
        quoted(id),
        " stops working, as do the tokens that it signed and the subscriptions that it made.",
        " Tokens that it issued live on. This cannot be undone.",
      ),
      isOwn && h("p", {}, h("strong", {}, "You are signed in with it, and will be signed out.")),
    ],
    async action() {
      await request("DELETE", `/tokens/${encodeURIComponent(id)}`);
      toast("The token was revoked.");
      onRevoked();
    },
  });
}

/**
 * @param {Token} token
 * @returns {Promise<Row>}
 */
async function withRevoking(token) {
  const toAll = await rightsTo();
  const mayRevoke = toAll.mayAll("revoke_token") || (await rightsTo(token.id)).may("revoke_token");
  return { ...token, isOwn: token.id === toAll.token, mayRevoke };
}

/** @param {import("../main.js").Context} context */
export function tokensView({ params, signal }) {
  const prefix = params.get("prefix") ?? "";
  const list = scopedList(signal, {
    async load(cursor) {
      /** @type {Page<Token>} */
      const { items, next } = await get("/tokens", signal, { prefix, limit: PAGE_SIZE, cursor });
      return { items: await Promise.all(items.map(withRevoking)), next };
    },
    isWhole: async () => (await rightsTo(prefix)).mayAll("list_tokens"),
    noun: "token",
    draw: (tokens) => tokenTable(tokens, (token) => askToRevoke(signal, token, refresh)),
    none: () => empty(prefix ? "No token's id begins with that." : "No tokens yet."),
  });
  /** @type {() => void} */
  const refresh = () => list.refresh();
  const secrets = h("div", { class: "stack" });
  const issue = () =>
    askToIssue(signal, (token) => {
      showSecret(secrets, token);
      refresh();
    });
  const actions = withRights(signal, "", (rights) => [
    rights.token === null && muted("Auth is off, so nothing asks for a token yet."),
    offer({ label: "Issue a token", may: rights.may("issue_token"), run: issue, kind: "primary" }),
  ]);
  return [heading("Tokens", actions), secrets, card("Tokens", list.element, prefixSearch(prefix))];
}
