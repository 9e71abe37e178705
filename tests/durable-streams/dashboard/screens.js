// What holds on every screen. The sections and the dialogs are found on the page, not listed here.
import assert from "node:assert/strict";
import axe from "axe-core";
import { bounded } from "../support.js";
import { openTransaction } from "./kafka.js";
import {
  act,
  admin,
  button,
  call,
  card,
  create,
  goTo,
  issue,
  link,
  linkTo,
  NARROW,
  numbered,
  PICO_TOKEN,
  range,
  record,
  reset,
  run,
  says,
  subscriptionUrl,
  tabTo,
  type,
  use,
  walk,
} from "./walk.js";

/** A tour is as long as a dozen other tests. */
const LONG = { timeout: 3 * bounded.timeout };
const ID = `toured-${run}`;

/** The buttons that are known to open a dialog, so that a tour which misses one fails. */
const DIALOGS = [
  "Abort",
  "Append",
  "Delete",
  "Dismiss",
  "Drain",
  "Issue a token",
  "New stream",
].concat(["Reset offsets", "Set weight", "Revoke", "Send back", "Transfer", "Trim"]);

/** Gives every list a row, and returns the links of the screens that no section opens at. */
async function furnish() {
  const queue = subscriptionUrl(ID);
  await call("PUT", queue, {
    type: "pull-wake",
    pattern: `/dash-${run}/toured/*`,
    max_attempts: 1,
    dead_letter_stream: `/dash-${run}/toured-dead`,
  });
  const name = await numbered("toured/orders", 1);
  // A record's first failure is not counted.
  for (const _ of range(0, 2)) {
    const claim = await call("POST", `${queue}/claim`, { worker: "w", wait_ms: 20_000 });
    const { wake_id, generation, token } = claim;
    const failure = { wake_id, generation, done: true, error: "broke", delay_ms: 0 };
    await call("POST", `${queue}/ack`, failure, token);
  }
  await reset(ID, name, "earliest");
  await openTransaction(ID, await create("toured-open", { partitions: 2 }));
  await issue("toured", { ops: ["node_read"] });
  return [
    linkTo(name, "&offset=0&open=true"),
    `#/group?name=${ID}`,
    `#/subscription?name=${ID}`,
    "#/nowhere",
  ];
}

let furnished;

/** Calls `onScreen` on every screen, and `onDialog` in what each of its buttons opens, by keyboard. */
async function tour(page, open, { onScreen, onDialog }) {
  furnished ??= furnish();
  const details = await furnished;
  // One that has failed is offered for dismissal.
  await page.route("**/admin/nodes?*", async (route) => {
    const failed = [{ nodeId: 9, nodeEpoch: 999, advertisedAddress: "gone", failedAtMs: 0 }];
    await route.fulfill({ json: { ...(await admin("GET", "/nodes")), failed } });
  });
  await open("#/");
  const tabs = await page.getByRole("navigation", { name: "Sections" }).getByRole("link").all();
  const sections = await Promise.all(tabs.map((tab) => tab.getAttribute("href")));
  const [main, dialog, opened] = [page.getByRole("main"), page.getByRole("dialog"), []];
  // Other tests' rows come and go.
  const own = sections.map((href) => (href === "#/streams" ? href : `${href}?prefix=${ID}`));
  for (const hash of [...own, ...details]) {
    await page.evaluate(
      (hash) =>
        new Promise((resolve) => {
          addEventListener("hashchange", () => resolve(), { once: true });
          location.hash = hash;
        }),
      hash,
    );
    const pending = main.getByText("Loading…").or(main.locator("[aria-busy]"));
    await pending.filter({ visible: true }).first().waitFor({ state: "detached" });
    await onScreen(hash);
    const buttons = main.locator("button[type=button]:visible:not([aria-disabled])");
    for (const label of new Set(await buttons.allTextContents())) {
      const opener = buttons.filter({ hasText: new RegExp(`^${label}$`) }).first();
      // An earlier button may have changed the screen.
      if ((await opener.count()) === 0) continue;
      await use(opener);
      if (DIALOGS.includes(label))
        await dialog.waitFor().catch(() => assert.fail(`${label} at ${hash} opened no dialog`));
      if ((await dialog.count()) === 0) continue;
      await onDialog(dialog, `${label} at ${hash}`);
      await page.keyboard.press("Escape");
      await dialog.waitFor({ state: "detached" });
      assert.ok(await opener.evaluate((it) => it === document.activeElement), `${label}: focus`);
      opened.push(label);
    }
  }
  assert.deepEqual(
    DIALOGS.filter((label) => !opened.includes(label)),
    [],
  );
}

walk(
  "axe finds nothing serious on any screen or in any dialog, light or dark",
  async (page, open) => {
    // The page's policy refuses a script element.
    await page.addInitScript(axe.source);
    const findings = [];
    async function check(selector, place) {
      for (const theme of ["light", "dark"]) {
        const { violations, passes } = await page.evaluate(
          ([selector, theme]) => {
            document.documentElement.dataset.theme = theme;
            return window.axe.run(selector, { resultTypes: ["violations"], preload: false });
          },
          [selector, theme],
        );
        assert.ok(
          passes.some(({ id }) => id === "color-contrast"),
          place,
        );
        for (const { id, impact, nodes } of violations)
          if (impact === "serious" || impact === "critical")
            findings.push(`${place}, ${theme}: ${id}: ${nodes[0].html}`);
      }
    }
    await goTo(page, "#/");
    await page.getByLabel("Token").waitFor();
    await check("html", "signing in");
    await tour(page, open, {
      async onScreen(hash) {
        await check("html", hash);
        const wide = page.viewportSize();
        await page.setViewportSize(NARROW);
        const width = await page.evaluate(() => document.documentElement.scrollWidth);
        if (width > NARROW.width) findings.push(`${hash} overflows a narrow screen`);
        await page.setViewportSize(wide);
      },
      onDialog: (_, place) => check("dialog", place),
    });
    await goTo(page, `#/tokens?prefix=${ID}`);
    await act(page, "Issue a token", { Id: `${ID}-new`, "Other keys": '{"ops": ["node_read"]}' });
    await card(page, "New token").waitFor();
    await page.route("**/admin/tokens?*", (route) => route.abort());
    await page.locator(".stale").waitFor();
    await check("html", "a secret above a stale list");
    assert.deepEqual(findings, []);
  },
  LONG,
);

walk(
  "every dialog is opened, filled in, sent and left by keyboard",
  async (page, open) => {
    // The cluster is shared, so each change ends here. Its own test shows that it has its effect.
    const refusal = { status: 409, json: { error: "this change got as far as the network" } };
    await page.route("**/admin/**", (route) =>
      route.request().method() === "GET" ? route.fallback() : route.fulfill(refusal),
    );
    await tour(page, open, {
      async onScreen(hash) {
        const mouseOnly = await page.evaluate(() =>
          [...document.querySelectorAll("body *")]
            .filter((element) => element.onclick && element.tabIndex < 0)
            .map((element) => element.outerHTML),
        );
        assert.deepEqual(mouseOnly, [], hash);
      },
      async onDialog(dialog) {
        for (const control of await dialog.locator(":is(input, select, textarea):visible").all()) {
          await tabTo(control);
          const isWanted = await control.evaluate(
            (it) => !it.validity.valid || /\/$/.test(it.value),
          );
          if (!isWanted) continue;
          await page.keyboard.press("End");
          await type(control, "0");
        }
        await use(dialog.locator("[type=submit]"));
        await says(dialog.getByRole("alert"), refusal.json.error);
      },
    });
  },
  LONG,
);

walk("the keyboard alone signs in, reaches a stream and appends to it", async (page) => {
  const name = await create("keys/typed");
  await goTo(page, "#/groups");
  await use(page.getByLabel("Token"), PICO_TOKEN);
  await use(link(page, "Streams"));
  await use(page.getByLabel("Path or prefix"), `/dash-${run}/keys/`);
  await use(link(page, "typed"));
  await use(button(page, "Append"));
  await type(page.getByRole("dialog").getByLabel("Value"), "hello");
  await use(button(page.getByRole("dialog"), "Append"));
  await use(record(page, 0).locator("summary"));
  assert.equal(await record(page, 0).locator("pre").textContent(), "hello");
  assert.equal(await page.locator("h1").textContent(), name);
});
