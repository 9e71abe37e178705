// The overview while nodes and stores really fail. It needs three nodes with `--auth required` and
// a bucket WAL, and whoever runs them to obey at ORDERS_PORT. The tests build on each other.
import assert from "node:assert/strict";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { admin, append, button, card, create, enter, link, says, walk } from "./dashboard/walk.js";
import { eventually } from "./support.js";

/** Has the black-box test do something, such as `kill 3`, and waits until it has. */
async function order(words) {
  const socket = connect(Number(process.env.ORDERS_PORT), "127.0.0.1");
  socket.write(`${words}\n`);
  assert.equal(await text(socket), "done");
}

const verdict = (page) => page.locator(".verdict");
const is = (page, title) => page.getByRole("heading", { name: title, exact: true }).waitFor();
const row = (page, id) =>
  card(page, "Nodes")
    .getByRole("row")
    .filter({ has: page.locator("strong", { hasText: String(id) }) });

/** Opens a dialog and confirms it, by keyboard alone. */
async function confirm(page, within, verb) {
  await button(within, verb).press("Enter");
  await button(page.getByRole("dialog"), verb).press("Enter");
}

async function streamAt(toNode) {
  const topic = await create(`at-${toNode}`);
  await eventually(() => admin("POST", "/transfers", { topic, toNode }));
  await append(topic, {});
  return topic;
}

walk("an unusable bucket is red, with the cause, for as long as it lasts", async (page, open) => {
  const [near, far, stuck] = await Promise.all([1, 2, 3].map(streamAt));
  await open("#/");
  await is(page, "Healthy");
  await order("bucket off");
  await says(verdict(page), /cannot use the bucket: .*Injected/);
  await says(card(page, "Restore"), "Not now");
  await admin("POST", "/transfers", { topic: stuck, toNode: 1 });
  await link(card(page, "History"), stuck).waitFor();
  await verdict(page).evaluate((element) => {
    const note = () => window.verdicts.push([element.firstChild.className, element.textContent]);
    window.verdicts = [];
    new MutationObserver(note).observe(element, { subtree: true, characterData: true });
  });

  // A node whose WAL stalls is fenced, and the others then find that they cannot recover it.
  append(far, {}).catch(() => {});
  await says(verdict(page), /Node 2 failed at .* not served/);
  append(near, {}).catch(() => {});
  await says(verdict(page), "Node 1 is starting, and cannot use the bucket");
  const verdicts = await page.evaluate(() => window.verdicts);
  assert.ok(verdicts.length > 0);
  for (const [tone, words] of verdicts) {
    assert.ok(tone === "bad" && words.includes("cannot use the bucket"), words);
  }

  await order("bucket on");
  await is(page, "Healthy");
  assert.equal(await card(page, "Nodes").getByText("ready").count(), 3);
});

walk("killed nodes stay listed until they return or are dismissed", async (page, open) => {
  await open("#/");
  await is(page, "Healthy");
  await Promise.all([order("kill 2"), order("kill 3")]);
  await says(row(page, 1), "100%");
  await is(page, "Degraded");
  await page.reload();
  for (const id of [2, 3]) {
    await says(verdict(page), new RegExp(`Node ${id} failed at [\\d:]{8}, and has not returned`));
    await says(row(page, id), /failed at [\d:]{8}/);
    await says(card(page, "History"), `Node ${id} failed`);
  }
  await link(page, "Cost").click();
  await says(card(page, "Estimated bill"), "its nodes have changed");
  await link(page, "Overview").click();

  await order("start 2");
  await says(row(page, 2), "ready");
  await is(page, "Degraded");
  await confirm(page, row(page, 3), "Dismiss");
  await is(page, "Healthy");
  assert.equal(await row(page, 3).count(), 0);
  await says(card(page, "History"), "Node 3 was dismissed");
});

walk("the overview works without SQL, and says what is unknown", async (page, open) => {
  await order("sql off");
  await open("#/");
  await says(verdict(page), "Nodes 1 and 2 cannot use the metadata database");
  await is(page, "Failing");
  await says(verdict(page), "may be out of date");
  await says(page.locator(".heading .facts"), "unknown");
  for (const name of ["Restore", "Largest streams"]) await says(card(page, name), "Unknown while");
  await says(card(page, "History"), "Node 3 was dismissed");
  await says(card(page, "Appends"), /\d records\/s/);
  await link(page, "Cost").click();
  await says(card(page, "Estimated bill"), "There is no total");
  await says(card(page, "Backlogs"), "unknown");
  await order("sql on");
  await link(page, "Overview").click();
  await is(page, "Healthy");
  await says(card(page, "Restore"), "Yes");
});

walk(
  "a drained node is safe to stop, its moves are shown, and it has not failed",
  async (page, open) => {
    await open("#/");
    await button(row(page, 2), "Set weight").press("Enter");
    await enter(page.getByRole("spinbutton", { name: "Weight" }), "3");
    await says(row(page, 2), "75%");
    await says(card(page, "History"), "256 shards moved from node 1 to node 2");

    await confirm(page, row(page, 2), "Drain");
    await says(row(page, 2), "Drained: safe to stop");
    await is(page, "Healthy");
    await says(verdict(page), "Node 2 is drained: safe to stop.");
    await says(card(page, "History"), "768 shards moved from node 2 to node 1");
    assert.equal(await button(page, "Drain").count(), 0, "the last node cannot be drained");

    await order("stop 2");
    await says(card(page, "History"), "Node 2 stopped");
    await is(page, "Healthy");
    assert.equal(await row(page, 2).count(), 0);
  },
);
