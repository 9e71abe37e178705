// A stream's records.
import assert from "node:assert/strict";
import { eventually } from "../support.js";
import {
  append,
  appendMany,
  button,
  create,
  enter,
  goTo,
  link,
  linkTo,
  numbered,
  offsets,
  range,
  record,
  says,
  shows,
  walk,
} from "./walk.js";

walk("records are paged, found and linked to", async (page, open) => {
  const name = await numbered("paged", 60);
  await open(linkTo(name));
  await shows(page, range(35, 60));
  for (const [label, from] of [
    ["Older", 10],
    ["Older", 0],
    ["Newer", 25],
    ["Oldest", 0],
    ["Newest", 35],
  ]) {
    await button(page, label).click();
    await shows(page, range(from, from + 25));
  }
  await enter(page.getByLabel("Offset"), "50");
  await shows(page, range(50, 60));
  await page.reload();
  await shows(page, range(50, 60));
  await page.goBack();
  await shows(page, range(35, 60));
  await enter(page.getByLabel("Time"), "2001-01-01T00:00");
  await shows(page, range(0, 25));
  await enter(page.getByLabel("Time"), "2201-01-01T00:00");
  await says(page, "No records from there on");
  await enter(page.getByLabel("Value contains"), ":42}");
  await shows(page, [42]);

  const wide = await create("wide", { partitions: 3 });
  for (const data of ["a", "b"]) await append(wide, { value: { data } }, 2);
  await goTo(page, linkTo(wide));
  await link(page, "Partition 2").click();
  await shows(page, [0, 1]);
  await record(page, 1).locator("summary").click();
  await link(page, "Link to this record").click();
  await shows(page, [1]);
  assert.equal(new URL(page.url()).hash, `#/stream?name=${wide}&partition=2&offset=1`);
});

walk("JSON keeps its numbers, binary is hex, and a long record loads whole", async (page, open) => {
  const name = await create("kinds");
  const long = `${"x".repeat(5000)}end`;
  await append(name, {
    value: { data: '{"id":12345678901234567890,"a":[1.0,{}],"s":"\\",{"}' },
  });
  await append(name, { value: { data: "/wBoaQ==", encoding: "base64" } });
  await append(name, { value: { data: long } });
  await open(linkTo(name));
  for (const offset of [0, 1, 2]) await record(page, offset).locator("summary").click();
  const value = (offset) => record(page, offset).locator("pre").textContent();
  const lines = [
    "{",
    '  "id": 12345678901234567890,',
    '  "a": [',
    "    1.0,",
    "    {}",
    "  ],",
    '  "s": "\\",{"',
    "}",
  ];
  assert.equal(await value(0), lines.join("\n"));
  assert.match(await value(1), /^000000 {2}ff 00 68 69 +\.\.hi$/);
  await button(page, "Load the whole record").click();
  await eventually(async () => assert.equal(await value(2), long));
});

walk(
  "following shows new records in a bounded list, and waits for a reader",
  async (page, open) => {
    const name = await numbered("followed", 1);
    await open(linkTo(name));
    await button(page, "Follow").click();
    await says(page, "Keeping the newest");
    await appendMany(name, 149);
    await eventually(async () => assert.equal((await offsets(page)).at(-1), 149));
    await appendMany(name, 150);
    await shows(page, range(100, 300));
    await record(page, 299).locator("summary").focus();
    await appendMany(name, 1000);
    await says(page, "Following goes on when");
    assert.deepEqual(await offsets(page), range(100, 300));
    await button(page, "Follow").focus();
    await shows(page, range(1100, 1300));
  },
);
