// Finding streams, and acting on one.
import assert from "node:assert/strict";
import {
  act,
  admin,
  append,
  button,
  card,
  create,
  goTo,
  group,
  HOSTILE,
  link,
  linkTo,
  NARROW,
  range,
  record,
  run,
  says,
  shows,
  topic,
  walk,
} from "./walk.js";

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
    await link(card(page, "Furthest behind"), id).waitFor();
    await fits();
    await link(page, "Cost").click();
    await page.locator(".total").waitFor();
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
