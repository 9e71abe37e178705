// Subscriptions and work queues.
import assert from "node:assert/strict";
import { eventually } from "../support.js";
import {
  act,
  admin,
  button,
  call,
  card,
  enter,
  goTo,
  HOSTILE,
  link,
  NARROW,
  numbered,
  PICO_ADMIN_URL,
  range,
  row,
  run,
  says,
  subscriptionUrl,
  walk,
} from "./walk.js";

walk("a subscription shows its backlog, holder and error, and is deleted", async (page, open) => {
  const [held, failing] = [`${run}-held`, `${run}${HOSTILE}#?%41`];
  const folder = `/dash-${run}/woken`;
  const covering = { type: "pull-wake", pattern: `${folder}/*`, lease_ttl_ms: 600_000 };
  await call("PUT", subscriptionUrl(held), covering);
  await call("PUT", subscriptionUrl(failing), {
    ...covering,
    wake_stream: `/dash-${run}/absent${HOSTILE}`,
    description: `about ${HOSTILE}`,
  });
  await numbered("woken/a", 30);
  await numbered("woken/b", 7);
  await call("POST", `${subscriptionUrl(held)}/claim`, { worker: `worker ${HOSTILE}` });

  await open("#/");
  await link(page, "Subscriptions").click();
  await enter(page.getByLabel("Prefix", { exact: true }), run);
  for (const text of [`${folder}/*`, /^37$/, "in 2 streams", `worker ${HOSTILE}`, /^active$/])
    await says(row(page, held), text);
  await says(row(page, failing), /^failed$/);
  await says(row(page, failing), /The wake stream does not exist\. Next attempt at \d\d:/);
  await says(row(page, failing), `about ${HOSTILE}`);
  await link(row(page, failing), `/dash-${run}/absent${HOSTILE}`).waitFor();
  assert.equal(await page.locator("main img, main [onload]").count(), 0);
  await page.setViewportSize(NARROW);
  assert.ok((await page.evaluate(() => document.documentElement.scrollWidth)) <= NARROW.width);

  const dialog = page.getByRole("dialog");
  await button(row(page, failing), "Delete").click();
  await says(dialog, `/${failing}`);
  await button(dialog, "Cancel").click();
  await call("GET", subscriptionUrl(failing));
  for (const id of [failing, held]) {
    await button(row(page, id), "Delete").click();
    await button(dialog, "Delete").click();
    await row(page, id).waitFor({ state: "detached" });
    await assert.rejects(call("GET", subscriptionUrl(id)), /: 404 /);
  }
  await says(page, "No subscription's name begins with");
});

walk(
  "a work queue shows its workers and failures, and sends dead letters back",
  async (page, open) => {
    const [id, dead] = [`queue-${run}${HOSTILE}`, `/dash-${run}/dead`];
    const at = subscriptionUrl(id);
    await call("PUT", at, {
      type: "pull-wake",
      pattern: `/dash-${run}/queued/*`,
      shared: true,
      lease_ttl_ms: 600_000,
      max_attempts: 1,
      dead_letter_stream: dead,
    });
    const claim = (worker) =>
      call("POST", `${at}/claim`, { worker, max_streams: 1, wait_ms: 20_000 });
    async function fail(delay_ms) {
      const { wake_id, generation, token } = await claim("careless");
      const body = { wake_id, generation, done: true, error: `broke ${HOSTILE}`, delay_ms };
      await call("POST", `${at}/ack`, body, token);
    }
    const poisoned = await numbered("queued/poisoned", 2);
    // A record's first failure is not counted.
    for (const _ of range(0, 4)) await fail(0);
    const stuck = await numbered("queued/stuck", 1);
    await fail(600_000);
    for (const leaf of ["a", "b"]) {
      await numbered(`queued/${leaf}`, 3);
      await claim(`${leaf} ${HOSTILE}`);
    }

    await open(`#/subscriptions?prefix=queue-${run}`);
    for (const text of ["2 workers", "1 failing", "2 dead letters", /^oldest \d/])
      await says(card(page, "Subscriptions"), text);
    await link(page, `/${id}`).click();
    await says(card(page, "Summary"), "7 records");
    for (const leaf of ["a", "b"]) await says(card(page, "Workers"), `${leaf} ${HOSTILE}`);
    await says(card(page, "Failing streams"), `broke ${HOSTILE}`);
    await link(card(page, "Failing streams"), stuck).waitFor();
    const letters = card(page, "Dead letters");
    await says(letters, /^2$/);
    await link(letters, dead).waitFor();
    assert.equal(await page.locator("main img, main [onload]").count(), 0);
    await page.setViewportSize(NARROW);
    assert.ok((await page.evaluate(() => document.documentElement.scrollWidth)) <= NARROW.width);

    // The node would take both in one step, so the first is cut short.
    const steps = [];
    await page.route("**/admin/redrives", async (route) => {
      const body = route.request().postDataJSON();
      if (steps.push(body) > 1) return route.continue();
      const first = await admin("POST", "/redrives", { ...body, until: 1 });
      await route.fulfill({ json: { ...first, more: true, until: 2 } });
    });
    await button(letters, "Send back").click();
    await says(page.getByRole("dialog"), `/${id}`);
    await button(page, "Cancel").click();
    assert.deepEqual(steps, []);
    await act(page, "Send back");
    await says(page.locator("#toast"), "Sent back 2 dead letters.");
    assert.deepEqual(steps, [{ subscription: `/${id}` }, { subscription: `/${id}`, until: 2 }]);
    await says(letters, /^0$/);
    assert.ok(await button(letters, "Send back").isDisabled());
    const values = await call("GET", `${process.env.DS_URL}${poisoned}?offset=-1`);
    assert.deepEqual(values, [{ n: 0 }, { n: 1 }, { n: 0 }, { n: 1 }]);

    await call("DELETE", at);
    await says(page, "There is no such subscription.");
    await link(page, "All subscriptions").click();
    await card(page, "Subscriptions").waitFor();
  },
);

walk("deleting the only row of page 2 leads to page 1", async (page, open) => {
  const definition = { type: "pull-wake", pattern: `/dash-${run}/none/*` };
  for (const n of range(10, 31))
    await call("PUT", subscriptionUrl(`paged-${run}-${n}`), definition);
  await open(`#/subscriptions?prefix=paged-${run}`);
  await button(page, "Next").click();
  await says(page, "Page 2");
  await act(page, "Delete");
  await link(page, `/paged-${run}-10`).waitFor();
  assert.equal(await button(page, "Delete").count(), 20);
  assert.ok(!page.url().includes("page="));

  await goTo(page, `#/subscriptions?prefix=paged-${run}-2&page=garbled`);
  await eventually(async () => assert.equal(await button(page, "Delete").count(), 10));
  for (const n of range(10, 30)) await call("DELETE", subscriptionUrl(`paged-${run}-${n}`));
});

walk("a webhook's whole address is in view at 1280 px", async (page, open) => {
  const url = `${PICO_ADMIN_URL}/hooks/billing/invoices/paid/with-a-long-last-part`;
  const hook = subscriptionUrl(`hook-${run}`);
  await call("PUT", hook, { type: "webhook", pattern: `/dash-${run}/none/*`, webhook: { url } });
  await page.setViewportSize({ width: 1280, height: 800 });
  await open(`#/subscriptions?prefix=hook-${run}`);
  const isCut = (element) => element.scrollWidth > element.clientWidth;
  assert.ok(!(await page.getByText(url).evaluate(isCut)));
  assert.ok(!(await page.locator(".table").evaluate(isCut)));
  await call("DELETE", hook);
});
