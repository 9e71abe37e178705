// Headless Chromium for the tests of one file, and a way to take their node down.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { rmSync, writeFileSync } from "node:fs";
import { after, before } from "node:test";
import { chromium } from "playwright-core";
import { baseUrl, eventually, PATIENCE_MS } from "./support.js";

export let browser;

before(async () => {
  browser = await chromium.launch({
    executablePath: execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
    args: ["--no-sandbox", "--disable-background-networking"],
  });
});
after(() => browser?.close());

export async function open(t, url) {
  const page = await browser.newPage();
  t.after(() => page.close());
  page.setDefaultTimeout(PATIENCE_MS);
  await page.goto(url);
  return page;
}

/** Whoever runs the node kills it when DOWN_FILE appears, and starts it again when that is gone. */
export async function whileNodeIsDown(action) {
  const file = process.env.DOWN_FILE;
  assert.ok(file, "Set DOWN_FILE");
  const probe = () => fetch(`${baseUrl}/missing`, { method: "HEAD" });
  writeFileSync(file, "");
  try {
    await eventually(() => assert.rejects(probe, "the node was not killed"));
    return await action();
  } finally {
    rmSync(file);
    await eventually(async () => assert.equal((await probe()).status, 404));
  }
}
