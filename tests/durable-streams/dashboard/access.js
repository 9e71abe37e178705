// Signing in, and tokens that may not see everything.
import assert from "node:assert/strict";
import {
  admin,
  button,
  call,
  card,
  enter,
  goTo,
  issue,
  link,
  linkTo,
  numbered,
  PICO_TOKEN,
  reset,
  row,
  run,
  says,
  shows,
  subscriptionUrl,
  walk,
} from "./walk.js";

walk("a wrong token is refused, and the right one opens the link", async (page) => {
  await goTo(page, linkTo("/load/0"));
  await enter(page.getByLabel("Token"), "d3Jvbmc.d3Jvbmc");
  await says(page.getByRole("alert"), "not accepted");
  await enter(page.getByLabel("Token"), PICO_TOKEN);
  await page.getByRole("heading", { name: "/load/0" }).waitFor();
  await page.reload();
  await page.locator(".record").first().waitFor();
  assert.ok(!page.url().includes(PICO_TOKEN));
  assert.equal(await page.evaluate(() => localStorage.length), 0);
  await button(page, "Sign out").click();
  await page.getByLabel("Token").waitFor();
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
});

walk("a scoped token loses only what it may not see, until it is revoked", async (page, open) => {
  const name = await numbered("scoped/mine", 2);
  const prefix = `/dash-${run}/scoped/`;
  await open(
    "#/",
    await issue("reader", { streams: [{ prefix }], access: { stream: { read: true } } }),
  );
  await says(card(page, "Nodes"), "Not allowed");
  await link(page, "Streams").click();
  await enter(page.getByLabel("Path or prefix"), prefix);
  await link(page, "mine").click();
  await shows(page, [0, 1]);
  await says(page, /This token may not .*delete/);
  assert.equal(await button(page, "Delete").count(), 0);
  await admin("DELETE", `/tokens/reader-${run}`);
  await says(page, "expired or was revoked");
  assert.equal(await page.getByText(name).count(), 0);
});

walk("what a narrow token may not see or do is said to be so", async (page, open) => {
  const [mine, theirs] = [await numbered("narrow/mine", 3), await numbered("theirs", 40)];
  const [mixed, foreign] = [`narrow-${run}-mixed`, `narrow-${run}-foreign`];
  for (const [id, name] of [
    [mixed, mine],
    [mixed, theirs],
    [foreign, theirs],
  ])
    await reset(id, name, "earliest");
  const streams = [{ prefix: `/dash-${run}/narrow/` }];
  const ops = ["read", "describe_group", "cluster_read", "node_read"];
  await open("#/", await issue("narrow", { streams, groups: [{ prefix: `narrow-${run}` }], ops }));
  await says(card(page, "Busiest streams"), "This token may not");
  for (const text of ["≥ 3", "The lag of 1 group is unknown.", "may not see every group"])
    await says(card(page, "Groups furthest behind"), text);

  await link(page, "Groups").click();
  await says(row(page, mixed), "≥ 3");
  await says(row(page, foreign), /^unknown$/);
  await link(page, foreign).click();
  for (const text of ["may not read all of its streams", "This token may not reset offsets."])
    await says(card(page, "Summary"), text);
  await says(card(page, "Offsets"), "None that this token may see.");

  await link(page, "Subscriptions").click();
  await says(page, "This token may not see every subscription.");
  assert.equal(await page.getByText("No subscriptions yet").count(), 0);
  await call("PUT", subscriptionUrl(mixed), { type: "pull-wake", streams: [mine] });
  await says(row(page, mixed), "This token may not delete.");
  assert.equal(await button(page, "Delete").count(), 0);
  await goTo(page, "#/subscription?name=other");
  await says(page, "or this token may not see it");
});
