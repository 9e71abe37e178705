// Issuing and revoking tokens.
import assert from "node:assert/strict";
import {
  act,
  admin,
  button,
  call,
  card,
  HOSTILE,
  issue,
  link,
  PICO_ADMIN_URL,
  row,
  run,
  says,
  type,
  use,
  walk,
} from "./walk.js";

walk(
  "a token is issued by keyboard, shown once, and revoked",
  async (page, open) => {
    const [id, dialog] = [`${run}/app${HOSTILE}`, page.getByRole("dialog")];
    const urls = [];
    page.on("request", (request) => urls.push(request.url()));
    await open(`#/tokens?prefix=${run}/`);
    await use(button(page, "Issue a token"));
    await type(dialog.getByLabel("Id", { exact: true }), id);
    await type(dialog.getByLabel(/^Streams/), "Read");
    await type(dialog.getByLabel("Stream prefix"), "/shop/ ");
    await type(dialog.getByLabel(/^Cluster/), "Read");
    await type(dialog.getByLabel("Expires"), "In an");
    await type(dialog.getByLabel("admin"), " ");
    await use(dialog.getByLabel("Other keys"), '{"ops": ["append"]');
    await says(dialog.getByRole("alert"), "are a JSON object");
    await use(dialog.getByLabel("Other keys"), "}");

    const secret = await card(page, "New token").getByLabel("Secret").inputValue();
    const rights = () =>
      call("GET", new URL("/admin/rights?name=/shop/a", PICO_ADMIN_URL), undefined, secret);
    assert.deepEqual((await rights()).ops, [
      "read",
      "head",
      "list",
      "append",
      "cluster_read",
      "node_read",
    ]);
    const [{ scope, createdAtMs }] = (await admin("GET", `/tokens?prefix=${run}/`)).items;
    assert.deepEqual([scope.streams, scope.groups], [[{ prefix: "/shop/" }], []]);
    assert.equal(Math.round((scope.expiresAtMs - createdAtMs) / 3_600_000), 1);
    for (const text of ["admin read, stream read, append", "/shop/*", "pico, admin"])
      await says(row(page, id), text);

    await use(button(page, "Copy"));
    await says(page.locator("#toast"), "Copied.");
    assert.equal(await page.evaluate(() => navigator.clipboard.readText()), secret);
    const kept = await page.evaluate(() => JSON.stringify([sessionStorage, localStorage]));
    assert.ok(![kept, page.url(), ...urls].join().includes(secret));
    await link(page, "Cost").click();
    await page.goBack();
    await use(button(row(page, id), "Revoke"));
    assert.ok(!(await page.content()).includes(secret));
    await use(button(dialog, "Revoke"));
    await says(page, "No token's id begins with that.");
    await assert.rejects(rights(), /: 401 /);
  },
  { permissions: ["clipboard-read", "clipboard-write"] },
);

walk("a token that may only list says so, and revoking one's own warns", async (page, open) => {
  const tokens = [{ exact: `lister-${run}` }, { exact: `quitter-${run}` }];
  await open("#/tokens", await issue("lister", { tokens, ops: ["list_tokens"] }));
  for (const what of ["issue a token", "revoke", "see every token"])
    await says(page, `This token may not ${what}.`);
  await button(page, "Sign out").click();

  const access = { tokens: { read: true, write: true } };
  await open("#/tokens", await issue("quitter", { tokens, access }));
  await act(page, "Issue a token", { Id: "beyond", "Other keys": '{"ops": ["backup"]}' });
  await says(page.getByRole("dialog").getByRole("alert"), "does not grant issue_token");
  await button(page, "Cancel").click();
  await button(row(page, "yours"), "Revoke").click();
  await says(page.getByRole("dialog"), "will be signed out");
  await button(page.getByRole("dialog"), "Revoke").click();
  await says(page, "expired or was revoked");
});

walk("a new token has nothing but what was chosen for it", async (page, open) => {
  const id = `least-${run}`;
  await open(`#/tokens?prefix=${id}`);
  await act(page, "Issue a token", { Id: id, "Other keys": '{"ops": ["node_read"]}' });
  await row(page, id).waitFor();
  await button(card(page, "New token"), "Done").click();
  await card(page, "New token").waitFor({ state: "detached" });
  const [{ scope }] = (await admin("GET", `/tokens?prefix=${id}`)).items;
  const { streams, groups, tokens, audiences, access, expiresAtMs } = scope;
  assert.deepEqual([streams, groups, tokens, audiences, expiresAtMs], [[], [], [], ["pico"], null]);
  assert.ok(Object.values(access).every(({ read, write }) => !read && !write));
});
