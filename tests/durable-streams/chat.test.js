// The chat example, in headless Chromium.
import assert from "node:assert/strict";
import { fork, spawnSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { stream } from "@durable-streams/client";
import { open, whileNodeIsDown } from "./browser.js";
import { baseUrl, bounded, eventually, PATIENCE_MS } from "./support.js";

const script = fileURLToPath(new URL("../../examples/chat/server.mjs", import.meta.url));
const nodeUrl = new URL(baseUrl).origin;
let chat;
let chatUrl;

before(async () => {
  chat = fork(script, ["--ds-url", baseUrl, "--port", "0"], {
    execArgv: ["--import", import.meta.resolve("./chat-faults.js")],
    stdio: ["ignore", "pipe", "inherit", "ipc"],
  });
  const [line] = await once(createInterface(chat.stdout), "line");
  [chatUrl] = line.match(/http:\S+/);
}, bounded);
after(() => chat?.kill());

const idOf = (page) => new URL(page.url()).searchParams.get("c");
const shown = (page) => page.locator("#messages .text").allTextContents();
const stored = async (id) => (await stream({ url: `${baseUrl}/chat/${id}`, live: false })).json();

async function ask(page, prompt) {
  await page.getByLabel("Prompt").fill(prompt);
  await page.getByRole("button", { name: "Send" }).click();
}

/** Waits for the page's nth answer to end, and checks that it shows exactly what is stored. */
async function finished(page, answers) {
  await page
    .locator(".answer:not([aria-busy])")
    .nth(answers - 1)
    .waitFor();
  const messages = [];
  for (const { type, text } of await stored(idOf(page))) {
    if (type === "prompt") messages.push(text);
    if (type === "answer") messages.push("");
    if (type === "token") messages.push(messages.pop() + text);
  }
  assert.equal(messages.length, 2 * answers);
  assert.deepEqual(await shown(page), messages);
  return messages;
}

test("an answer streams in, straight from the node", bounded, async (t) => {
  const page = await open(t, chatUrl);
  const sources = new Set();
  page.on("request", (request) => {
    if (request.url().includes("live=sse")) sources.add(request.url().split("?")[0]);
  });
  await ask(page, "one two HOLD three");
  await eventually(async () => assert.equal((await shown(page))[1], "“one two"));
  chat.send("go on");
  const [, answer] = await finished(page, 1);
  assert.match(answer, /^“one two HOLD three” \S/);
  assert.deepEqual(sources, new Set([`${nodeUrl}/_pico/chat/${idOf(page)}`]));
});

test("a reload in the middle of an answer resumes it exactly", bounded, async (t) => {
  const page = await open(t, chatUrl);
  const prompt = "naïve  🌍 HOLD after";
  const half = async () => assert.deepEqual(await shown(page), [prompt, "“naïve  🌍"]);
  await ask(page, prompt);
  await eventually(half);
  await page.reload();
  await eventually(half);
  chat.send("go on");
  const [, answer] = await finished(page, 1);
  assert.match(answer, /^“naïve {2}🌍 HOLD after” \S/u);
});

test("a token whose acknowledgement is lost appears once", bounded, async (t) => {
  const page = await open(t, chatUrl);
  await ask(page, "just DROP once");
  const [, answer] = await finished(page, 1);
  assert.match(answer, /^“just DROP once” \S/);
});

test("retry from here forks, and leaves the original intact", bounded, async (t) => {
  const page = await open(t, chatUrl);
  await ask(page, "first");
  await finished(page, 1);
  await ask(page, "second");
  const transcript = await finished(page, 2);
  const original = idOf(page);
  const records = await stored(original);

  await page.getByRole("button", { name: "Retry from here" }).first().click();
  const back = page.getByRole("link", { name: "see the original" });
  await back.waitFor();
  const [prompt, answer] = await finished(page, 1);
  assert.notEqual(idOf(page), original);
  assert.equal(prompt, "first");
  assert.match(answer, /^“first” \S/);
  assert.deepEqual(await stored(original), records);

  // Creating a stream again succeeds with 200 only if it was made the same way.
  const again = await fetch(`${nodeUrl}/chat/${idOf(page)}`, {
    method: "PUT",
    headers: { "Pico-Forked-From": `/chat/${original}`, "Pico-Fork-Seq": "1" },
  });
  assert.equal(again.status, 200);

  await back.click();
  assert.deepEqual(await finished(page, 2), transcript);
});

test("an answer and its tabs outlast a node that is down for 10 s", bounded, async (t) => {
  const statusIs = (page, text) =>
    eventually(async () => assert.equal(await page.locator("#status").textContent(), text));
  const page = await open(t, chatUrl);
  await ask(page, "before HOLD after");
  await eventually(async () => assert.equal((await shown(page))[1], "“before"));

  let refusals = 0;
  const late = await whileNodeIsDown(async () => {
    chat.send("go on");
    const [late] = await Promise.all([open(t, page.url()), sleep(10_000)]);
    await statusIs(page, "reconnecting");
    await statusIs(late, "connecting");
    // A load balancer with no node behind it would answer so.
    const busy = { status: 503, headers: { "Access-Control-Allow-Origin": "*" } };
    for (const tab of [page, late]) {
      const refuse = (route) => route.fulfill(busy).then(() => refusals++);
      await tab.route(`${nodeUrl}/_pico/chat/*`, refuse, { times: 1 });
    }
    await eventually(() => assert.equal(refusals, 2));
    return late;
  });

  for (const tab of [page, late]) {
    const [, answer] = await finished(tab, 1);
    assert.match(answer, /^“before HOLD after” .*\n\n.* (conversation|new one)\.$/);
    await statusIs(tab, "live");
    assert.equal(await tab.locator("#problem").textContent(), "");
  }
});

/** Stores a conversation with so many words in each answer, and returns its id and messages. */
async function seed(title, ...lengths) {
  const id = randomUUID();
  const turns = lengths.map((length, turn) => ({
    prompt: `prompt ${turn}`,
    words: Array.from({ length }, (_, word) => ` ${turn}.${word}`),
  }));
  const events = turns.flatMap(({ prompt, words }) => [
    { type: "prompt", text: prompt },
    { type: "answer" },
    ...words.map((text) => ({ type: "token", text })),
    { type: "done" },
  ]);
  const headers = {
    "Content-Type": "application/json",
    "Pico-Attributes": `{"title":"${title}"}`,
  };
  await fetch(`${nodeUrl}/chat/${id}`, { method: "PUT", headers });
  const body = JSON.stringify(events);
  await fetch(`${baseUrl}/chat/${id}`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body,
  });
  return { id, messages: turns.flatMap(({ prompt, words }) => [prompt, words.join("")]) };
}

test("a double click on Retry makes one fork, however quick or slow", bounded, async (t) => {
  const page = await open(t, `${chatUrl}?c=${(await seed("twice", 1)).id}`);
  let retries = 0;
  page.on("request", (request) => {
    if (request.url().endsWith("/retry")) retries++;
  });
  const button = page.getByRole("button", { name: "Retry from here" });
  await button.evaluate((button) => [button.click(), button.click()]);
  await page.getByRole("link", { name: "see the original" }).waitFor();
  await button.dispatchEvent("click", { detail: 2 });
  await finished(page, 1);
  assert.equal(retries, 1);
  assert.equal(await page.getByRole("link", { name: "↻ twice" }).count(), 1);
});

test("the sidebar has titles, newest first, and opens a conversation", bounded, async (t) => {
  const older = await seed("older", 1);
  const page = await open(t, chatUrl);
  await ask(page, "naïve 🌍");
  const links = page.getByRole("navigation").getByRole("link");
  await eventually(async () => {
    assert.deepEqual((await links.allTextContents()).slice(0, 2), ["naïve 🌍", "older"]);
    assert.equal(await page.title(), "naïve 🌍");
  });
  await links.nth(1).click();
  assert.deepEqual(await finished(page, 1), older.messages);
  await eventually(async () => assert.equal(await page.title(), "older"));
});

test("a long conversation opens at its end, and scrolls back to its start", bounded, async (t) => {
  const { id, messages } = await seed("long", 30, 450, ...Array(12).fill(60));
  const page = await open(t, `${chatUrl}?c=${id}`);
  await page.locator("#status[data-state=live]").waitFor();
  const first = await shown(page);
  assert.ok(first.length > 0 && first.length < messages.length);
  assert.deepEqual(first, messages.slice(-first.length));
  await eventually(async () => {
    await page.locator("main").evaluate((main) => main.scrollTo(0, -main.scrollHeight));
    assert.deepEqual(await shown(page), messages);
  });
  assert.ok(await page.locator("#earlier").isHidden());
  assert.equal(await page.locator("[aria-busy]").count(), 0);
});

test("HTML in a prompt stays text", bounded, async (t) => {
  const page = await open(t, chatUrl);
  const hostile = `<img src=x onerror="window.ran=1"><script>window.ran=1</script><b>&amp;</b>`;
  await ask(page, hostile);
  const [prompt, answer] = await finished(page, 1);
  assert.equal(prompt, hostile);
  assert.ok(answer.includes(hostile));
  assert.equal(await page.locator("#messages .text *, nav a *").count(), 0);
  assert.equal(await page.evaluate(() => window.ran), undefined);
});

test("the page says so when a conversation does not exist", bounded, async (t) => {
  const page = await open(t, `${chatUrl}?c=missing`);
  await eventually(async () => {
    assert.match(await page.getByRole("alert").textContent(), /no such conversation/);
  });
});

test("the script explains a bad request", bounded, async () => {
  for (const [path, body, status, message, type = "application/json"] of [
    ["ask", '{"text":" "}', 400, /prompt is empty/],
    ["ask", '{"text":"hi","conversation":"../other"}', 400, /not a conversation/],
    ["retry", "{}", 400, /not a conversation/],
    ["retry", JSON.stringify({ conversation: randomUUID(), seq: "x" }), 400, /No answer/],
    ["ask", "{", 400, /JSON object/],
    ["ask", JSON.stringify({ text: "x".repeat(70_000) }), 413, /at most/],
    ["ask", '{"text":"hi"}', 415, /application\/json/, "text/plain"],
  ]) {
    const headers = { "Content-Type": type };
    const response = await fetch(chatUrl + path, { method: "POST", headers, body });
    assert.equal(response.status, status);
    assert.match(await response.text(), message);
  }
});

test("the script explains a bad flag", bounded, () => {
  for (const [flags, message] of [
    [["--port", "70000"], /--port must be/],
    [["--endpoint", "nowhere"], /--endpoint must be/],
    [["--port", new URL(chatUrl).port], /Try another --port/],
  ]) {
    const options = { encoding: "utf8", timeout: PATIENCE_MS };
    const { status, stderr } = spawnSync(process.execPath, [script, ...flags], options);
    assert.ok(status > 0);
    assert.match(stderr, message);
  }
});
