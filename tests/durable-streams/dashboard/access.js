// Signing in, and tokens that may not see everything.
import assert from "node:assert/strict";
import {
  act,
  admin,
  button,
  card,
  enter,
  goTo,
  issue,
  link,
  linkTo,
  numbered,
  PICO_TOKEN,
  run,
  says,
  shows,
  topic,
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
  await act(page, "Delete");
  await page.getByRole("dialog").getByRole("alert").waitFor();
  await admin("GET", topic(name));
  await admin("DELETE", `/tokens/reader-${run}`);
  await says(page, "expired or was revoked");
  assert.equal(await page.getByRole("dialog").count(), 0);
});
