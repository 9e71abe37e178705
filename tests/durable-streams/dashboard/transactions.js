// Kafka's transactions.
import assert from "node:assert/strict";
import { openTransaction } from "./kafka.js";
import { admin, button, create, HOSTILE, issue, link, row, run, says, use, walk } from "./walk.js";

walk("an open transaction is listed, and aborted by a token that may", async (page, open) => {
  const [id, name] = [`${run}/pay${HOSTILE}`, await create("paid")];
  await openTransaction(id, name);
  const list = `#/transactions?prefix=${run}/`;
  await open(list, await issue("onlooker", { ops: ["cluster_read"] }));
  await says(row(page, id), "This token may not abort.");
  await says(row(page, id), "This token may not see every stream.");
  await button(page, "Sign out").click();

  await open(list);
  await says(row(page, id), /^open$/);
  await link(row(page, id), name).waitFor();
  await use(button(row(page, id), "Abort"));
  await use(button(page.getByRole("dialog"), "Abort"));
  await says(row(page, id), /^aborted$/);
  assert.equal((await admin("GET", `/transactions?prefix=${run}/`)).items[0].state, "aborted");
  await link(page, "Show only unfinished").click();
  await says(page, "No unfinished transaction was found.");
});
