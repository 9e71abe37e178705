// What holds on every screen.
import assert from "node:assert/strict";
import { button, create, goTo, link, PICO_TOKEN, record, run, walk } from "./walk.js";

walk("the keyboard alone reaches a stream and appends to it", async (page) => {
  const name = await create("keys/typed");
  const { keyboard } = page;
  async function tabTo(target) {
    await target.waitFor();
    const isFocused = () => target.evaluate((element) => element === document.activeElement);
    for (let presses = 0; !(await isFocused()); presses++) {
      assert.ok(presses < 100, `Tab never reaches ${target}`);
      await keyboard.press("Tab");
    }
    assert.equal(
      await target.evaluate((element) => getComputedStyle(element).outlineStyle),
      "solid",
    );
  }
  async function use(target, text) {
    await tabTo(target);
    if (text) await keyboard.insertText(text);
    await keyboard.press("Enter");
  }
  await goTo(page, "#/groups");
  await use(page.getByLabel("Token"), PICO_TOKEN);
  await use(link(page, "Streams"));
  await use(page.getByLabel("Path or prefix"), `/dash-${run}/keys/`);
  await use(link(page, "typed"));
  await use(button(page, "Append"));
  await keyboard.type("hello");
  await use(button(page.getByRole("dialog"), "Append"));
  await use(record(page, 0).locator("summary"));
  assert.equal(await record(page, 0).locator("pre").textContent(), "hello");
  assert.equal(await page.locator("h1").textContent(), name);
});
