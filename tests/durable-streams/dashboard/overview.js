// The overview, the bill, and the rates behind them.
import assert from "node:assert/strict";
import { admin, button, card, goTo, link, says, walk } from "./walk.js";

walk(
  "the overview shows health, load and what is hot, and says when it is stale",
  async (page, open) => {
    await open("#/");
    await page.getByRole("heading", { name: "Healthy" }).waitFor();
    assert.equal(await card(page, "Nodes").getByText("ready").count(), 2);
    await says(card(page, "Largest streams"), "/load/");
    const busiest = card(page, "Busiest streams");
    const hot = link(busiest, await busiest.getByText("/load/").first().textContent());
    await hot.focus();
    const address = card(page, "Nodes").locator("bdi").first();
    await address.evaluate((element) => getSelection().selectAllChildren(element));
    await says(card(page, "Appends"), /[1-9].* records\/s/);
    await says(card(page, "Latency"), /\d m?s p99/);

    await page.route("**/admin/**", (route) => route.abort());
    await page.getByRole("heading", { name: "Unavailable" }).waitFor();
    await says(card(page, "Nodes"), /did not answer. This is as of/);
    await page.unrouteAll();
    await page.getByRole("heading", { name: "Healthy" }).waitFor();
    assert.equal(await hot.and(page.locator(":focus")).count(), 1);
    assert.equal(await page.evaluate(() => String(getSelection())), await address.textContent());
  },
);

walk(
  "prices and the theme are remembered",
  async (page, open) => {
    const total = page.locator(".total");
    const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    await open("#/cost");
    await says(card(page, "Backlogs"), "Compaction");
    for (const field of await card(page, "Prices").getByRole("spinbutton").all())
      await field.fill("0");
    await says(total, /^\$0\.00$/);
    await page.getByLabel("1,000 PUTs").fill("1000");
    await says(total, /^\$\d+,\d{3}/);

    const dark = await background();
    await button(page, "Light theme").click();
    const light = await background();
    assert.notEqual(light, dark);
    await page.reload();
    await button(page, "Dark theme").waitFor();
    assert.equal(await background(), light);
    assert.equal(await page.getByLabel("1,000 PUTs").inputValue(), "1000");
    await button(page, "Reset to S3 Standard").click();
    assert.equal(await page.getByLabel("1,000 PUTs").inputValue(), "0.005");
  },
  { colorScheme: "dark" },
);

walk("a cluster with no streams shows the first commands", async (page, open) => {
  const cluster = { ...(await admin("GET", "/cluster")), streamCount: 0 };
  await page.route("**/admin/cluster", (route) => route.fulfill({ json: cluster }));
  await page.route("**/admin/topics?*", (route) =>
    route.fulfill({ json: { items: [], next: null } }),
  );
  await open("#/");
  await says(card(page, "Get started"), "pico create /streams/orders");
  await link(page, "Streams").click();
  await says(card(page, "Browse"), "pico create /streams/orders");
});

walk("rates survive a restart, percentiles interpolate, and a hidden tab rests", async (page) => {
  await goTo(page, "#/");
  const got = await page.evaluate(async () => {
    const { parse, rates, quantile } = await import("/dashboard/metrics/prometheus.js");
    const { poll } = await import("/dashboard/api/poll.js");
    const histogram = (fast, all) =>
      parse(
        `# HELP t\nt_bucket{le="1"} ${fast}\nt_bucket{le="3"} ${all}\nt_bucket{le="+Inf"} ${all}`,
      );
    const rises = rates(histogram(10, 10), histogram(14, 18), 2);
    const steps = [];
    Object.defineProperty(document, "hidden", { value: true, configurable: true });
    await new Promise((resolve) => {
      const stop = new AbortController();
      poll(stop.signal, 1e6, async () => resolve(stop.abort(steps.push(document.hidden))));
      delete document.hidden;
      document.dispatchEvent(new Event("visibilitychange"));
    });
    return [quantile(rises, 0.75), rates(histogram(10, 10), histogram(1, 12), 2), steps];
  });
  assert.deepEqual(got, [2, [], [false]]);
});
