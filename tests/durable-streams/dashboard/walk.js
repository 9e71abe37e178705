// What the tests of the dashboard share: calls to the API, ways to find things on a page, and `walk`.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";
import { browser } from "../browser.js";
import { bounded, eventually, PATIENCE_MS } from "../support.js";

export const { PICO_URL, PICO_ADMIN_URL, PICO_TOKEN } = process.env;
assert.ok(PICO_URL && PICO_ADMIN_URL && PICO_TOKEN, "Set PICO_URL, PICO_ADMIN_URL and PICO_TOKEN");

export const run = randomUUID().slice(0, 8);
export const HOSTILE = `"'><img src=x onerror=window.ran=1><svg onload=window.ran=1>&amp;`;
export const NARROW = { width: 360, height: 740 };

export async function call(method, url, body, token = PICO_TOKEN) {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const response = await fetch(url, { method, headers, body: JSON.stringify(body) });
  const text = await response.text();
  assert.ok(response.ok, `${method} ${url}: ${response.status} ${text}`);
  return text && JSON.parse(text);
}
export const admin = (method, path, body) =>
  call(method, new URL(`/admin${path}`, PICO_ADMIN_URL), body);
export const group = (method, id, part, body) =>
  call(method, new URL(`/_groups/${encodeURIComponent(id)}/${part}`, PICO_URL), body);
export const subscriptionUrl = (id) =>
  new URL(`/__ds/subscriptions/${encodeURIComponent(id)}`, PICO_URL);
export const reset = (id, topic, to, partitions) =>
  admin("POST", `/groups/${encodeURIComponent(id)}/offsets/reset`, { topic, to, partitions });
export const topic = (name) => `/topics/${encodeURIComponent(name)}`;
export const append = (name, record, partition = 0) =>
  admin("POST", `${topic(name)}/partitions/${partition}/records`, record);
export const appendMany = (name, count) =>
  call(
    "POST",
    process.env.DS_URL + name,
    Array.from({ length: count }, (_, n) => ({ n })),
  );
export const linkTo = (name, rest = "") => `#/stream?name=${encodeURIComponent(name)}${rest}`;
export const range = (from, to) => Array.from({ length: to - from }, (_, index) => from + index);

export async function create(leaf, settings) {
  const name = `/dash-${run}/${leaf}`;
  await admin("POST", "/topics", { name, ...settings });
  return name;
}

export async function numbered(leaf, count) {
  const name = await create(leaf, { contentType: "application/json" });
  await appendMany(name, count);
  return name;
}

export async function issue(id, scope) {
  const body = { id: `${id}-${run}`, scope: { audiences: ["admin"], ...scope } };
  return (await admin("POST", "/tokens", body)).token;
}

export const card = (page, name) => page.getByRole("region", { name, exact: true });
export const button = (within, name) => within.getByRole("button", { name, exact: true });
export const link = (within, name) => within.getByRole("link", { name, exact: true });
export const row = (within, text) => within.getByRole("row").filter({ hasText: text });
export const record = (page, offset) => page.locator(`.record[data-offset="${offset}"]`);
export const offsets = async (page) =>
  (await page.locator(".record .offset").allTextContents()).map(Number);
export const shows = (page, wanted) =>
  eventually(async () => assert.deepEqual(await offsets(page), wanted));
export const says = (within, text) => within.getByText(text).first().waitFor();
export const goTo = (page, hash) => page.goto(new URL(`/${hash}`, PICO_ADMIN_URL).href);

export async function enter(field, text) {
  await field.fill(text);
  await field.press("Enter");
}

/** Presses Tab until `target` has the focus, which must show. */
export async function tabTo(target) {
  await target.waitFor();
  const isFocused = () => target.evaluate((element) => element === document.activeElement);
  for (let presses = 0; !(await isFocused()); presses++) {
    assert.ok(presses < 200, `Tab never reaches ${target}`);
    await target.page().keyboard.press("Tab");
  }
  const outline = await target.evaluate((element) => getComputedStyle(element).outlineStyle);
  assert.equal(outline, "solid", `${target} does not show the focus`);
}

/** Goes to a control and types, with no mouse. In a list of options, that picks one. */
export async function type(target, text) {
  await tabTo(target);
  await target.page().keyboard.type(text);
}

/** The same, and then Enter. */
export async function use(target, text = "") {
  await type(target, text);
  await target.page().keyboard.press("Enter");
}

/** Opens a dialog, fills its fields by their labels, and confirms. */
export async function act(page, verb, fields = {}) {
  await button(page, verb).click();
  const dialog = page.getByRole("dialog");
  for (const [label, text] of Object.entries(fields)) await dialog.getByLabel(label).fill(text);
  await dialog.locator("[type=submit]").click();
}

/** A test in a new profile. It also fails if a script ran, threw, broke the policy or went elsewhere. */
export function walk(title, steps, { timeout = bounded.timeout, ...options } = {}) {
  test(title, { timeout }, async (t) => {
    const context = await browser.newContext({ timezoneId: "UTC", ...options });
    t.after(() => context.close());
    context.setDefaultTimeout(PATIENCE_MS);
    const faults = [];
    await context.exposeFunction("fault", (text) => faults.push(text));
    await context.addInitScript(() => {
      addEventListener("securitypolicyviolation", (event) => window.fault(event.violatedDirective));
      Object.defineProperty(window, "ran", { set: () => window.fault("hostile text ran") });
    });
    context.on("weberror", (error) => faults.push(error.error().stack));
    context.on("request", (request) => {
      const url = request.url();
      const isForeign = new URL(url).origin !== new URL(PICO_ADMIN_URL).origin;
      if (isForeign || url.includes(PICO_TOKEN)) faults.push(url);
    });
    const page = await context.newPage();
    async function open(hash, token = PICO_TOKEN) {
      await goTo(page, hash);
      await enter(page.getByLabel("Token"), token);
      await button(page, "Sign out").waitFor();
    }
    await steps(page, open);
    assert.equal(await page.locator("main img, main script, main [onload]").count(), 0);
    assert.deepEqual(faults, []);
  });
}
