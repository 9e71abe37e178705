// The overview, the bill, and the rates behind them.
import assert from "node:assert/strict";
import { admin, button, card, goTo, issue, link, says, walk } from "./walk.js";

/** Changes the replies of a route on their way to the page. */
const editing = (page, pattern, edit) =>
  page.route(pattern, async (route) => {
    const response = await route.fetch().catch(() => null);
    await route.fulfill({ response, body: edit(await response?.text()) }).catch(() => {});
  });

/** Makes the nodes seem to have run for `age.seconds` longer than they have. */
const ageing = (page, age) =>
  editing(page, "**/admin/nodes/*/metrics", (text) =>
    text?.replace(/(?<=\npico_uptime_seconds )\S+/, (seconds) => Number(seconds) + age.seconds),
  );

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
  "a total waits for a long enough sample, and prices and the theme are remembered",
  async (page, open) => {
    const total = page.locator(".total");
    const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    const age = { seconds: 0 };
    await ageing(page, age);
    await open("#/cost");
    await says(card(page, "Estimated bill"), "A total needs 2 min");
    assert.equal(await total.count(), 0);
    age.seconds = 120;
    await says(card(page, "Backlogs"), "Compaction");
    for (const field of await card(page, "Prices").getByRole("spinbutton").all())
      await field.fill("0");
    await says(total, /^\$0\.00$/);
    await page.getByLabel("1,000 PUTs").fill("1000");
    await says(total, /^\$\d+,\d{3}/);
    await page.route("**/admin/nodes/2/metrics", (route) => route.abort());
    await says(card(page, "Estimated bill"), "requests of node 2 are unknown");
    assert.equal(await total.count(), 0);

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

walk("the bill takes means since the start only if no node has come or gone", async (page) => {
  await goTo(page, "#/");
  const got = await page.evaluate(async () => {
    const { parse } = await import("/dashboard/metrics/prometheus.js");
    const { usageOf } = await import("/dashboard/metrics/bill.js");
    const node = (seconds, puts) => ({
      nodeEpoch: 1,
      failingStores: [],
      scrape: parse(
        `pico_uptime_seconds ${seconds}\npico_bucket_request_duration_seconds_count{kind="put"} ${puts}`,
      ),
    });
    const puts = (kind, agoSeconds, now, then = now) => {
      const events = [{ kind, atMs: Date.now() - agoSeconds * 1000 }];
      return usageOf({ nodes: [now], events, keepsHistory: true }, [then]).perSecond?.put ?? null;
    };
    return [
      puts("joined", 10, node(10, 40)),
      puts("joined", 10_000, node(10_000, 20_000)),
      puts("failed", 5000, node(10_000, 20_000)),
      puts("failed", 5000, node(10_000, 20_000), node(9800, 19_200)),
    ];
  });
  assert.deepEqual(got, [null, 2, null, 4]);
});

walk("the overview says what a narrow token may not see or do", async (page, open) => {
  const scope = { streams: [{ prefix: "/none/" }], ops: ["head", "cluster_read", "node_read"] };
  await open("#/", await issue("watcher", scope));
  for (const name of ["Busiest streams", "Largest streams"]) {
    await says(card(page, name), "This token may not see every stream");
  }
  await says(card(page, "Nodes"), "This token may not drain");
  assert.equal(await card(page, "Nodes").getByRole("button").count(), 0);
  assert.equal(await page.getByText(/Nothing was appended|No records have been/).count(), 0);
});

walk(
  "the overview shows restore coverage, moves under way, silent nodes and the whole legend",
  async (page, open) => {
    const move = { fromNode: 1, toNode: 2 };
    const items = [1, 2].map((shard) => ({ ...move, shard }));
    await page.route("**/admin/transfers?*", (route) => route.fulfill({ json: { items } }));
    await open("#/");
    await says(card(page, "Restore"), "Yes");
    await says(card(page, "History"), "Moving 2 shards from node 1 to node 2");
    await says(card(page, "Latency"), /\d m?s p99/);
    const overflow = await card(page, "Latency")
      .locator(".legend")
      .evaluate((legend) => {
        for (const reading of legend.querySelectorAll("strong")) reading.textContent = "0.888 ms";
        return legend.scrollWidth - legend.clientWidth;
      });
    assert.equal(overflow, 0);

    await editing(page, "**/admin/overview", (text) =>
      text?.replace('"silentNodes":[]', '"silentNodes":[2]'),
    );
    await page.route("**/admin/nodes/2/metrics", (route) => route.abort());
    await says(card(page, "Busiest streams"), "leaves out node 2");
    await says(page, "The charts leave out node 2");
    await page.getByRole("heading", { name: "Degraded" }).waitFor();
  },
  { viewport: { width: 1280, height: 800 } },
);

walk("a full disk and a failing job are not health", async (page, open) => {
  await editing(page, "**/admin/nodes/2/metrics", (text) =>
    text?.replace(/(?<=\npico_(disk_full|job_failing\{job="image"\}) )0/g, "1"),
  );
  await open("#/");
  await page.getByRole("heading", { name: "Failing" }).waitFor();
  await says(page, "Node 2 refuses appends, since its disk is full");
  await says(page, "Node 2 has jobs that keep failing: image");
});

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
