// The dialogs that change a stream, and the slips that they catch.
import assert from "node:assert/strict";
import {
  act,
  admin,
  append,
  appendMany,
  button,
  card,
  create,
  goTo,
  issue,
  linkTo,
  numbered,
  run,
  says,
  shows,
  topic,
  walk,
} from "./walk.js";

const bounds = (name) => admin("GET", `${topic(name)}/partitions/0/bounds`);

walk(
  "a trim says how many records will go, and takes all only when told twice",
  async (page, open) => {
    const name = await numbered("trimmed", 10);
    const dialog = page.getByRole("dialog");
    await open(linkTo(name));
    await act(page, "Trim", { "First offset to keep": "5000" });
    await says(dialog, "Nothing was removed");
    await says(dialog, "Offset 5000 is past the end. This removes every record.");
    assert.equal((await bounds(name)).startOffset, 0);
    for (const [before, text] of [
      ["4", "offsets 0 to 9. 4 records will be removed"],
      ["10", /^This removes every record/],
      ["11", "10 records will be removed"],
    ]) {
      await dialog.getByLabel("First offset to keep").fill(before);
      await says(dialog, text);
    }
    await appendMany(name, 2);
    await dialog.getByLabel("Remove them all").check();
    await button(dialog, "Trim").click();
    await shows(page, [10, 11]);
  },
);

walk("a trim of more than it can count says that the figure is a bound", async (page, open) => {
  const name = await create("large");
  for (let n = 0; n < 18; n++) await append(name, { value: { data: "x".repeat(270_000) } });
  await open(linkTo(name, "&offset=18"));
  await button(page, "Trim").click();
  await page.getByLabel("First offset to keep").fill("17");
  await says(page.getByRole("dialog"), "Up to 17 records will be removed");
});

walk("a delete that was sent cannot be cancelled", async (page, open) => {
  const name = await create("doomed");
  const dialog = page.getByRole("dialog");
  await open(linkTo(name));
  let release;
  const sent = new Promise((resolve) => (release = resolve));
  await page.route("**/admin/topics/*", (route) =>
    route.request().method() === "DELETE" ? release(route) : route.fallback(),
  );
  await act(page, "Delete");
  const held = await sent;
  assert.ok(await button(dialog, "Cancel").isDisabled());
  await button(dialog, "Cancel").press("Enter");
  for (const _ of [1, 2]) await page.keyboard.press("Escape");
  assert.ok(await dialog.isVisible());
  await held.abort();
  await says(dialog, "may or may not have been made");
  await button(dialog, "Cancel").click();
  await dialog.waitFor({ state: "detached" });
});

walk("an append with a key goes to the key's partition, and is shown there", async (page, open) => {
  const name = await create("keyed", { partitions: 5 });
  const { partition } = await admin("POST", `${topic(name)}/records`, { key: { data: "k" } });
  const other = (partition + 1) % 5;
  await open(linkTo(name, `&partition=${other}`));
  await act(page, "Append", { Value: "no key" });
  await says(page, `Appended at offset 0 of partition ${other}.`);
  await act(page, "Append", { Value: "keyed", Key: "k" });
  await says(card(page, "Partitions"), `${partition} (shown)`);
  await shows(page, [0, 1]);
});

walk("a new stream's name is not taken, a bare folder, or padded", async (page, open) => {
  const taken = await create("names/taken", { contentType: "application/json" });
  const folder = `/dash-${run}/names/`;
  const dialog = page.getByRole("dialog");
  await open(`#/streams?prefix=${folder}`);
  await act(page, "New stream");
  await says(dialog, "only a folder");
  for (const [name, text] of [
    [taken, "exists already"],
    [`${folder}/fresh`, "two slashes in a row"],
  ]) {
    await dialog.getByLabel("Name").fill(name);
    await button(dialog, "Create").click();
    await says(dialog, text);
  }
  await dialog.getByLabel("Name").fill(`${folder}fresh `);
  await button(dialog, "Create").click();
  await says(page, "without the space");
  const { items } = await admin("GET", `/topics?prefix=${folder}`);
  assert.deepEqual(
    items.map(({ name }) => name),
    [`${folder}fresh`, taken],
  );
});

walk(
  "a narrow token is offered only what it may do, and is told of the rest",
  async (page, open) => {
    const name = await numbered("narrow/mine", 1);
    const streams = [{ prefix: `/dash-${run}/narrow/m` }];
    await open(linkTo(name), await issue("appender", { streams, ops: ["head", "list", "append"] }));
    await says(card(page, "Records"), "may not read its records");
    await says(page, "may not trim, transfer, or delete");
    assert.deepEqual(await page.locator(".heading button").allTextContents(), ["Append"]);
    await goTo(page, "#/streams?prefix=/load/");
    await says(card(page, "Browse"), "may not see every stream");
    await says(card(page, "Usage"), "may not list every stream");
    await says(page, "may not create a stream here");
    assert.equal(await page.getByText("No stream").count(), 0);
    assert.equal(await button(page, "New stream").count(), 0);
  },
);
