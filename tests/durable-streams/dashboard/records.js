// A stream's records.
import assert from "node:assert/strict";
import { eventually } from "../support.js";
import {
  admin,
  append,
  appendMany,
  button,
  card,
  create,
  enter,
  goTo,
  link,
  linkTo,
  numbered,
  offsets,
  PICO_TOKEN,
  PICO_URL,
  range,
  record,
  says,
  shows,
  topic,
  walk,
} from "./walk.js";

const status = (page) => card(page, "Records").getByRole("status");
const gaps = (page) => page.locator(".gap").allTextContents();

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
  await enter(page.getByLabel("Value contains"), ":42} ");
  await shows(page, [42]);
  await button(page, "Newest").click();
  await shows(page, range(35, 60));
  assert.equal(await page.getByLabel("Value contains").inputValue(), "");

  const wide = await create("wide", { partitions: 3 });
  for (const data of ["a", "b"]) await append(wide, { value: { data } }, 2);
  await goTo(page, linkTo(wide));
  await link(page, "Partition 2").click();
  await shows(page, [0, 1]);
  await record(page, 1).locator("summary").click();
  await link(page, "Link to this record").click();
  await shows(page, [1]);
  assert.equal(new URL(page.url()).hash, `#/stream?name=${wide}&partition=2&offset=1&open=true`);
  await page.reload();
  assert.equal(await record(page, 1).locator("pre").textContent(), "b");
  await goTo(page, linkTo(wide, "&partition=2&offset=7&open=true"));
  await says(page, "Offset 7 has no record");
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
  "text with a control character is text, and any record can be seen either way",
  async (page, open) => {
    const name = await create("controls");
    await append(name, { value: { data: "bell\u0007 rang" } });
    await append(name, { value: { data: "\u0000\u0001\u0002hi" } });
    await open(linkTo(name));
    const [text, binary] = [record(page, 0), record(page, 1)];
    assert.equal(await text.locator(".value").textContent(), "bell‹U+0007› rang");
    for (const row of [text, binary]) await row.locator("summary").click();
    await button(text, "Show as hex").click();
    assert.match(await text.locator("pre").textContent(), /^000000 {2}62 65 6c 6c 07/);
    await button(binary, "Show as text").click();
    assert.equal(await binary.locator("pre").textContent(), "‹U+0000›‹U+0001›‹U+0002›hi");
  },
);

walk(
  "a search goes through every partition, to the end or until it is stopped",
  async (page, open) => {
    const name = await create("haystack", { partitions: 3 });
    const headers = {
      Authorization: `Bearer ${PICO_TOKEN}`,
      "Content-Type": "application/vnd.picomq.batch+json",
    };
    const body = JSON.stringify({ records: Array(1000).fill({ body: "hay ".repeat(250) }) });
    // More than one request searches.
    for (let batch = 0; batch < 18; batch++) {
      const reply = await fetch(`${PICO_URL}${name}?partition=0`, {
        method: "POST",
        headers,
        body,
      });
      assert.equal(reply.status, 200);
    }
    for (const partition of [0, 2]) await append(name, { value: { data: "a needle" } }, partition);
    await open(linkTo(name));
    await shows(page, range(17_976, 18_001));

    const later = (url) => url.searchParams.has("value") && url.searchParams.get("offset") !== "0";
    await page.route(later, () => {});
    await enter(page.getByLabel("Value contains"), "needle");
    await says(status(page), /0 found so far, at offset 1\d,\d+ of 18,001 in partition 0/);
    assert.deepEqual(await offsets(page), []);
    await button(page, "Stop").click();
    await says(status(page), "stopped");

    await page.route(later, (route) => route.abort());
    await button(page, "Search on").click();
    await says(card(page, "Records").getByRole("alert"), "did not answer");
    await says(status(page), "stopped");

    await page.unroute(later);
    await button(page, "Search on").click();
    await says(status(page), "2 found in all 3 partitions");
    assert.deepEqual(await offsets(page), [18_000, 0]);
    assert.equal(await record(page, 0).locator(".partition").textContent(), "partition 2");
    await record(page, 0).locator("summary").click();
    await link(page, "Link to this record").click();
    await says(card(page, "Partitions"), "2 (shown)");
    assert.equal(await record(page, 0).locator("pre").textContent(), "a needle");
  },
);

walk("a search that fills the list waits, and can go on", async (page, open) => {
  await open(linkTo(await numbered("plenty", 210), "&contains=n"));
  await says(status(page), "The list is full");
  assert.deepEqual(await offsets(page), range(0, 200));
  await button(page, "Search on").click();
  await says(status(page), "210 found in the whole stream");
  assert.deepEqual(await offsets(page), range(200, 210));
});

walk(
  "following keeps a bounded list, pauses in view of a reader, and marks what it skips",
  async (page, open) => {
    const name = await numbered("followed", 1);
    await open(linkTo(name));
    await button(page, "Follow").click();
    await says(page, "Keeping the newest");
    await appendMany(name, 149);
    await eventually(async () => assert.equal((await offsets(page)).at(-1), 149));
    await appendMany(name, 150);
    await shows(page, range(100, 300));
    assert.equal(await page.getByText("Skipped").count(), 0);

    await record(page, 299).locator("summary").click();
    await page.locator(".records").evaluate((list) => list.scrollIntoView());
    await says(status(page), "paused");
    const { y, height } = await status(page).boundingBox();
    assert.ok(y >= 0 && y + height <= page.viewportSize().height, `the notice is at ${y}`);
    await appendMany(name, 1000);
    assert.deepEqual(await offsets(page), range(100, 300));
    await button(page, "Resume").click();
    await shows(page, range(1100, 1300));
    assert.deepEqual(await gaps(page), ["Skipped offsets 300 to 1099, to keep up."]);
    await says(status(page), "Skipped 800 offsets in all");
    await link(status(page), "offsets 300 to 1099").click();
    await shows(page, range(300, 325));
  },
  { viewport: { width: 1280, height: 500 } },
);

walk(
  "following through an outage is not called live, and marks what it lost",
  async (page, open) => {
    const name = await numbered("outage", 1);
    await open(linkTo(name, "&follow=true"));
    await shows(page, [0]);
    await page.route("**/admin/topics/**", (route) => route.abort());
    await appendMany(name, 1);
    await says(status(page), "not live");
    const next = (await offsets(page)).at(-1) + 1;
    await appendMany(name, 498);
    await admin("POST", `${topic(name)}/partitions/0/trim`, { before: 100 });
    await page.unroute("**/admin/topics/**");
    await shows(page, range(300, 500));
    assert.deepEqual(await gaps(page), [
      `Skipped offsets ${next} to 99, trimmed before they were shown.`,
      "Skipped offsets 100 to 299, to keep up.",
    ]);
    await status(page).getByText("live", { exact: true }).waitFor();
  },
);

for (const [how, rest] of [
  ["followed", "&partition=1&follow=true"],
  ["paged", "&partition=1&offset=1"],
]) {
  walk(
    `a ${how} stream that is deleted and made again gives way to the new one`,
    async (page, open) => {
      const name = await create(`again-${how}`, { partitions: 2 });
      for (const data of ["old", "old"]) await append(name, { value: { data } }, 1);
      await open(linkTo(name, rest));
      await says(record(page, 1), "old");
      await button(page, "Delete").click();
      // The page must not see the moment at which there is no such stream.
      await page.route("**/admin/topics/**", (route) => route.abort());
      await admin("DELETE", topic(name));
      await create(`again-${how}`);
      for (const data of ["new", "new", "new"]) await append(name, { value: { data } });
      await page.unroute("**/admin/topics/**");
      await says(page, "deleted and made again");
      await shows(page, [0, 1, 2]);
      assert.deepEqual(await page.locator(".record .value").allTextContents(), [
        "new",
        "new",
        "new",
      ]);
      assert.equal(await page.getByRole("dialog").count(), 0);
    },
  );
}
