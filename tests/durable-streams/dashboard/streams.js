// Finding streams, and acting on one.
import assert from "node:assert/strict";
import { openTransaction } from "./kafka.js";
import {
  act,
  admin,
  append,
  appendMany,
  button,
  call,
  card,
  create,
  enter,
  goTo,
  group,
  HOSTILE,
  issue,
  link,
  linkTo,
  NARROW,
  numbered,
  PICO_TOKEN,
  PICO_URL,
  range,
  record,
  run,
  says,
  shows,
  topic,
  walk,
} from "./walk.js";

const fact = (within, label) =>
  within
    .locator("dt", { hasText: new RegExp(`^${label}`) })
    .locator("+ dd")
    .textContent();

walk(
  "hostile names and records stay text, and fit a narrow screen",
  async (page, open) => {
    const leaf = `${HOSTILE}\u202e#?%41${"w".repeat(100)}`;
    const name = await create(`hostile/${leaf}`);
    const id = `${run}${HOSTILE}`;
    const script = `<script>window.ran=1</script>${HOSTILE}`;
    const data = { data: script };
    await append(name, { key: data, value: data, headers: [{ name: HOSTILE, value: data }] });
    await append(name, { value: { data: JSON.stringify({ [script]: script }) } });
    await group("PUT", id, "offsets", { offsets: { [name]: { position: 1 } } });
    await group("POST", id, "members", {
      subscription: [name],
      clientId: HOSTILE,
      sessionTimeoutMs: 300_000,
    });
    const spelled = (text) => text.replace("\u202e", "‹U+202E›");
    async function fits() {
      const width = await page.evaluate(() => document.documentElement.scrollWidth);
      assert.ok(width <= NARROW.width, `${page.url()} is ${width} wide`);
    }

    await open(`#/streams?prefix=/dash-${run}/`);
    await link(page, "hostile/").click();
    await link(page, spelled(leaf)).waitFor();
    await fits();
    await link(page, spelled(leaf)).click();
    for (const offset of [0, 1]) await record(page, offset).locator("summary").click();
    assert.equal(await page.locator("h1").textContent(), spelled(name));
    await record(page, 1).locator("pre").waitFor();
    assert.deepEqual(await record(page, 0).locator("pre").allTextContents(), [
      script,
      script,
      script,
    ]);
    assert.equal(await record(page, 0).locator("dt bdi").textContent(), HOSTILE);
    assert.deepEqual(JSON.parse(await record(page, 1).locator("pre").textContent()), {
      [script]: script,
    });
    await fits();
    await button(page, "Delete").click();
    await says(page.getByRole("dialog"), spelled(name));
    await page.keyboard.press("Escape");

    await goTo(page, `#/groups?prefix=${run}`);
    await link(page, id).waitFor();
    await fits();
    await link(page, id).click();
    await says(card(page, "Members"), HOSTILE);
    await link(card(page, "Offsets"), spelled(name)).waitFor();
    await fits();
    await link(page, "Overview").click();
    await link(card(page, "Groups furthest behind"), id).waitFor();
    await fits();
    await link(page, "Cost").click();
    await card(page, "Backlogs").locator("dd").first().waitFor();
    await fits();
  },
  { viewport: NARROW },
);

walk("a stream is created, appended to, trimmed, transferred and deleted", async (page, open) => {
  const name = `/dash-${run}/life/orders`;
  const partition = () => admin("GET", `${topic(name)}/partitions/0`);
  const dialog = page.getByRole("dialog");
  await open("#/streams");
  await act(page, "New stream", { Name: name });
  await says(page, "holds no records");
  await act(page, "Append", { Value: "not JSON" });
  await dialog.getByRole("alert").waitFor();
  await button(dialog, "Cancel").click();
  for (const offset of [0, 1]) {
    await act(page, "Append", { Value: `{"n":${offset}}`, Key: "k", Headers: "from: test" });
    await shows(page, range(0, offset + 1));
  }
  const { key, value, headers } = await admin("GET", `${topic(name)}/partitions/0/records/1`);
  assert.deepEqual([key.data, value.data, headers[0].value.data], ["k", '{"n":1}', "test"]);

  await act(page, "Trim", { "First offset to keep": "1" });
  await shows(page, [1]);
  await goTo(page, linkTo(name, "&offset=0"));
  await says(page, "Offset 0 was trimmed");

  const { ownerNodeId } = await partition();
  const other = (await admin("GET", "/nodes")).items.find((node) => node.nodeId !== ownerNodeId);
  await act(page, "Transfer");
  await says(card(page, "Settings"), `node ${other.nodeId}`);
  assert.equal((await partition()).ownerNodeId, other.nodeId);

  await button(page, "Delete").click();
  await button(dialog, "Cancel").click();
  await partition();
  await act(page, "Delete");
  await says(page, "No stream's name begins with");
  await assert.rejects(partition, /404/);
  await goTo(page, linkTo(name));
  await says(card(page, "Settings"), "does not exist");
});

walk("a folder shows its usage, and counts many streams only when asked", async (page, open) => {
  await numbered("usage/few/a", 3);
  await numbered("usage/few/deep/b", 4);
  const usage = card(page, "Usage");
  await open("#/streams");
  await enter(page.getByLabel("Path or prefix"), `/dash-${run}/usage/few/ `);
  await link(page, "deep/").waitFor();
  assert.deepEqual([await fact(usage, "Streams"), await fact(usage, "Records")], ["2", "7"]);

  for (const tens of range(0, 20)) {
    await Promise.all(range(0, 10).map((ones) => create(`usage/${tens}-${ones}`)));
  }
  await goTo(page, `#/streams?prefix=/dash-${run}/usage/`);
  await says(usage, "Not counted");
  await button(usage, "Count").click();
  assert.equal(await fact(usage, "Streams"), "202");

  await button(page, "Next").click();
  await says(page, "Page 2");
  const first = page.locator(".entry").first();
  const label = await first.textContent();
  await first.click();
  await card(page, "Settings").waitFor();
  await page.goBack();
  await says(page, "Page 2");
  assert.equal(await first.textContent(), label);
});

walk(
  "a stream shows its attributes, its cleaning by key, and that it is closed",
  async (page, open) => {
    const name = `/dash-${run}/prices`;
    const settings = card(page, "Settings");
    await open("#/streams");
    await button(page, "New stream").click();
    await page.getByLabel("Name").fill(name);
    await page.getByLabel("Compacted by key").selectOption("Yes");
    await button(page, "Create").click();
    assert.equal(await fact(settings, "cleanup.policy"), "compact");
    const attributes = { title: HOSTILE, sizes: [1, 2] };
    await call("PATCH", `${PICO_URL}/_streams${name}`, { attributes });
    assert.deepEqual(
      [await fact(settings, "title"), await fact(settings, "sizes")],
      [HOSTILE, "[1,2]"],
    );
    await card(page, "Partitions").getByRole("columnheader", { name: "Cleaned below" }).waitFor();

    const headers = { Authorization: `Bearer ${PICO_TOKEN}`, "Pico-Closed": "true" };
    assert.ok((await fetch(PICO_URL + name, { method: "POST", headers })).ok);
    await page.reload();
    assert.equal(await fact(settings, "State"), "closed");
    assert.deepEqual(await page.locator(".heading button").allTextContents(), [
      "Trim",
      "Transfer",
      "Delete",
    ]);
  },
);

walk("a stream names the transaction that holds back its records", async (page, open) => {
  const [name, id] = [await numbered("held", 2), `holder-${run}`];
  await openTransaction(id, name);
  await appendMany(name, 30);
  await open(
    linkTo(name),
    await issue("blind", { streams: [{ exact: name }], ops: ["head", "read"] }),
  );
  await says(card(page, "Open transactions"), "may not see every transaction");
  await button(page, "Sign out").click();
  await open(linkTo(name));
  await shows(page, [0, 1]);
  await says(card(page, "Records"), "Offsets from 2 on wait for an open transaction");
  await link(card(page, "Open transactions"), id).waitFor();
  const numbers = await card(page, "Partitions").locator("td.number").allTextContents();
  assert.deepEqual(numbers.slice(0, 3), ["0", "2", "33"]);

  await button(page, "Follow").click();
  await says(page, "Keeping the newest");
  await admin("POST", `/transactions/${id}/abort`);
  await shows(page, [0, 1, ...range(3, 33)]);
  await card(page, "Open transactions").waitFor({ state: "hidden" });
});
