// Consumer groups.
import assert from "node:assert/strict";
import {
  admin,
  append,
  appendMany,
  button,
  card,
  create,
  enter,
  group,
  link,
  numbered,
  range,
  reset,
  row,
  run,
  says,
  shows,
  type,
  use,
  walk,
} from "./walk.js";

walk(
  "Back returns to the same page, and a group's lag leads to its next record",
  async (page, open) => {
    await Promise.all(range(100, 152).map((n) => create(`many/${n}`)));
    await open("#/streams");
    await enter(page.getByLabel("Path or prefix"), `/dash-${run}/many/`);
    await link(page, "149").waitFor();
    await button(page, "Next").click();
    await link(page, "151").click();
    await page.getByRole("heading", { name: "many/151" }).waitFor();
    await page.goBack();
    await says(page, "Page 2");
    await link(page, "151").waitFor();
    await button(page, "Previous").click();
    await link(page, "100").waitFor();

    const [name, id] = [await numbered("lagged", 50), `billing-${run}`];
    await group("PUT", id, "offsets", { offsets: { [name]: { position: 13 } } });
    await link(page, "Groups").click();
    await enter(page.getByLabel("Prefix", { exact: true }), id);
    await says(page.getByRole("row", { name: id }), /^37$/);
    await link(page, id).click();
    await says(card(page, "Offsets"), /^37$/);
    await link(page, name).click();
    await shows(page, range(13, 38));
  },
);

walk("partitions in which a group has no commit are listed, and count", async (page, open) => {
  const [name, id] = [await create("spread", { partitions: 2 }), `partial-${run}`];
  await reset(id, name, "latest", [0]);
  for (const _ of range(0, 9)) await append(name, { value: { data: "x" } }, 1);
  await open(`#/groups?prefix=${id}`);
  for (const text of [/^9$/, "It has no commit in 1 partition."]) await says(row(page, id), text);
  await link(page, id).click();
  await says(card(page, "Summary"), /^9/);
  const cells = await row(card(page, "Offsets"), "no commit").getByRole("cell").all();
  const texts = await Promise.all(cells.map((cell) => cell.textContent()));
  assert.deepEqual(texts, [name, "1", "no commit", "9", "", "9"]);
});

walk("the overview ranks a group by its own page's lag, and none without", async (page, open) => {
  const [name, behind, level] = [await numbered("ranked", 1), `behind-${run}`, `level-${run}`];
  await reset(behind, name, "latest");
  await appendMany(name, 570);
  await reset(level, name, "latest");
  await open("#/");
  const ranking = card(page, "Groups furthest behind");
  await says(ranking.getByRole("listitem").filter({ hasText: behind }), /^570$/);
  assert.equal(await link(ranking, level).count(), 0);
  await link(ranking, behind).click();
  for (const title of ["Summary", "Offsets"]) await says(card(page, title), /^570$/);
});

walk("a group is reset by keyboard, unless it has members", async (page, open) => {
  const [name, id] = [await numbered("rewound", 20), `rewound-${run}`];
  const [dialog, summary] = [page.getByRole("dialog"), card(page, "Summary")];
  const committed = async () => (await admin("GET", `/groups/${id}/offsets`)).items[0];
  await reset(id, name, "latest");
  await open(`#/group?name=${id}`);
  await link(page, name).waitFor();
  await use(button(page, "Reset offsets"));
  await use(dialog.getByLabel("Partitions"), "first");
  await says(dialog.getByRole("alert"), "whole numbers");
  await page.keyboard.press("Escape");

  await use(button(page, "Reset offsets"));
  await type(dialog.getByLabel("Move to"), "An");
  await use(dialog.getByLabel("Offset", { exact: true }), "13");
  await says(summary, /^7$/);
  assert.equal((await committed()).committedOffset, 13);

  await button(page, "Reset offsets").click();
  await dialog.getByLabel("Move to").selectOption("time");
  await dialog.getByLabel("Time", { exact: true }).fill("2001-01-01T00:00");
  await button(dialog, "Reset").click();
  await says(summary, /^20$/);

  await group("POST", id, "members", { subscription: [name], sessionTimeoutMs: 60_000 });
  await says(summary, "once it has no members");
  assert.equal(await button(page, "Reset offsets").count(), 0);
});
