// A node as a page on another origin sees it, in headless Chromium. Run the node with
// `--sse-max-duration-sec 1`: some of these tests wait for it to end a connection.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { after, before, test } from "node:test";
import { DurableStream } from "@durable-streams/client";
import { open, whileNodeIsDown } from "./browser.js";
import { baseUrl, bounded, eventually, freshUrl } from "./support.js";

const scripted = `<!doctype html><p>content</p><script>document.title = "ran"</script>`;
const site = createServer((_, response) => {
  response.setHeader("Content-Type", "text/html").end(scripted);
});
let siteUrl;

before(async () => {
  await once(site.listen(0, "127.0.0.1"), "listening");
  siteUrl = `http://127.0.0.1:${site.address().port}/`;
});
after(() => site.close().closeAllConnections());

/** Creates a text stream and follows it with a bare `EventSource`, which nothing ever closes. */
async function follow(t) {
  const handle = await DurableStream.create({ url: freshUrl(), contentType: "text/plain" });
  const page = await open(t, siteUrl);
  await page.evaluate((url) => {
    const seen = { data: [], control: [], message: [], open: [] };
    const source = new EventSource(`${url}?offset=-1&live=sse`);
    for (const [type, events] of Object.entries(seen)) {
      source.addEventListener(type, (event) => events.push(event.data));
    }
    window.snapshot = () => ({ ...seen, stopped: source.readyState === EventSource.CLOSED });
  }, handle.url);

  const seen = () => page.evaluate(() => window.snapshot());
  const until = (check) => eventually(async () => check(await seen()));
  const untilText = (text) => until(({ data }) => assert.equal(data.join(""), text));
  /** Waits until a connection that could have seen every append so far has been replaced. */
  async function reconnect() {
    const opened = (await seen()).open.length;
    await until(({ open }) => assert.ok(open.length >= opened + 2, "no reconnect"));
  }
  await until(({ open }) => assert.ok(open.length > 0, "never connected"));
  return { handle, seen, until, untilText, reconnect };
}

test("fetch writes, reads and sees the protocol's headers", bounded, async (t) => {
  const url = freshUrl();
  const page = await open(t, siteUrl);
  const got = await page.evaluate(async (url) => {
    const headers = { "Content-Type": "text/plain" };
    await fetch(url, { method: "PUT", headers });
    const last = { ...headers, "Stream-Closed": "true" };
    const append = await fetch(url, { method: "POST", headers: last, body: "Hello" });
    const read = await fetch(`${url}?offset=-1`);
    return {
      text: await read.text(),
      offsets: [append, read].map((response) => response.headers.get("Stream-Next-Offset")),
      upToDate: read.headers.get("Stream-Up-To-Date"),
      closed: read.headers.get("Stream-Closed"),
    };
  }, url);
  const { offset } = await DurableStream.head({ url });
  const offsets = [offset, offset];
  assert.deepEqual(got, { text: "Hello", offsets, upToDate: "true", closed: "true" });
});

test("EventSource keeps a token's leading space", bounded, async (t) => {
  const { handle, until, untilText } = await follow(t);
  await handle.append("Hello");
  await untilText("Hello");
  await handle.append(" world");
  await until(({ data }) => assert.deepEqual(data, ["Hello", " world"]));
});

const globe = new TextEncoder().encode("a🌍b");

test("a character split across two appends arrives whole", bounded, async (t) => {
  const { handle, untilText } = await follow(t);
  await handle.append(globe.slice(0, 3));
  await handle.append(globe.slice(3));
  await untilText("a🌍b");
});

test("a character split across a reconnect arrives whole", bounded, async (t) => {
  const { handle, untilText, reconnect } = await follow(t);
  await handle.append(globe.slice(0, 3));
  await reconnect();
  await handle.append(globe.slice(3));
  await untilText("a🌍b");
});

test("a reconnect repeats nothing", bounded, async (t) => {
  const { handle, untilText, reconnect } = await follow(t);
  await handle.append("Hello");
  await untilText("Hello");
  await reconnect();
  await handle.append(" world");
  await untilText("Hello world");
});

test("EventSource stops reconnecting once the stream is closed", bounded, async (t) => {
  const { handle, seen, until } = await follow(t);
  await handle.close({ body: "The end" });
  await until(({ stopped }) => assert.ok(stopped, "still reconnecting"));
  const { data, control } = await seen();
  assert.deepEqual(data, ["The end"]);
  assert.equal(control.filter((event) => JSON.parse(event).streamClosed).length, 1);
});

test("a record forges no event", bounded, async (t) => {
  const { handle, seen, untilText } = await follow(t);
  const lines = ["x", "", "event: control", 'data:{"forged":true}', "", "data: forged", "", "y"];
  for (const lineEnd of ["\n", "\r", "\r\n"]) await handle.append(lines.join(lineEnd));
  // SSE has no way to carry a CR: each kind of line end arrives as LF.
  await untilText(lines.join("\n").repeat(3));
  const { control, message } = await seen();
  assert.deepEqual(message, []);
  assert.doesNotMatch(control.join(), /forged/);
});

test("one EventSource watches 30 streams, and resumes across a restart", bounded, async (t) => {
  const prefix = `/tests/${randomUUID()}/`;
  const names = Array.from({ length: 30 }, (_, i) => prefix + i);
  const create = (name) =>
    DurableStream.create({ url: baseUrl + name, contentType: "text/plain", body: "old" });
  const handles = await Promise.all(names.map(create));
  const appendToAll = (text) => Promise.all(handles.map((handle) => handle.append(text)));

  // Ten are named with a number and ten with "now". The prefix covers the other ten.
  const streams = Object.fromEntries(
    names.slice(0, 20).map((name, i) => [name, i < 10 ? 0 : "now"]),
  );
  const query = new URLSearchParams({ streams: JSON.stringify(streams), prefix });
  const page = await open(t, siteUrl);
  await page.evaluate((url) => {
    window.seen = { opens: 0, bodies: {} };
    const source = new EventSource(url);
    source.addEventListener("open", () => window.seen.opens++);
    source.addEventListener("data", (event) => {
      const { stream, records } = JSON.parse(event.data);
      window.seen.bodies[stream] ??= [];
      window.seen.bodies[stream].push(...records.map((record) => record.body));
    });
  }, `${baseUrl}/_watch?${query}`);
  const seen = () => page.evaluate(() => window.seen);
  function untilEachHas(opens, ...texts) {
    const bodies = Object.fromEntries(
      names.map((name) => [name, streams[name] === 0 ? ["old", ...texts] : texts]),
    );
    return eventually(async () => assert.deepEqual(await seen(), { opens, bodies }));
  }

  await eventually(async () => assert.equal((await seen()).opens, 1));
  await appendToAll("before");
  await untilEachHas(1, "before");
  await whileNodeIsDown(() => {});
  // Chromium waits 3 s before it connects again, so no watch is open for these.
  await appendToAll("between");
  await untilEachHas(2, "before", "between");
  await appendToAll("after");
  await untilEachHas(2, "before", "between", "after");
});

test("a text/html stream opened directly runs no script", bounded, async (t) => {
  const url = freshUrl();
  await DurableStream.create({ url, contentType: "text/html", body: scripted });
  const page = await open(t, siteUrl);
  assert.equal(await page.title(), "ran", "the same HTML runs when an ordinary site serves it");

  // The node may have the browser save the stream instead of showing it.
  const direct = await open(t, "about:blank");
  const response = await direct.goto(url).catch((error) => {
    assert.match(error.message, /Download is starting/);
  });
  if (response) assert.equal(await response.text(), scripted);
  assert.equal(await direct.title(), "");
});
