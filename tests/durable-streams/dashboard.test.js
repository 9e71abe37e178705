// The dashboard as a user sees it. It needs two nodes with `--auth required` and frequent
// checkpoints, and something that keeps writing to /load/0.
import { describe } from "node:test";
import "./browser.js";

const PARTS = [
  "overview",
  "access",
  "streams",
  "stream-actions",
  "records",
  "groups",
  "subscriptions",
  "transactions",
  "tokens",
  "screens",
];

// Much of a test is waiting for the page's next poll, so they overlap.
describe("the dashboard", { concurrency: 3 }, async () => {
  for (const part of PARTS) await import(`./dashboard/${part}.js`);
});
