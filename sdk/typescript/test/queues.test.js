import assert from "node:assert/strict";
import { once } from "node:events";
import { buffer } from "node:stream/consumers";
import { json, Pico, text } from "pico-client";
import { all, fresh, ROOT, range, serve, startNode, startProxy, test, until } from "./support.js";

const url = await startNode("--webhook-allow-loopback");
const pico = new Pico(url, { token: ROOT });

/** Makes a queue over new streams with these bodies. `work` runs a worker until the test ends. */
async function setUp(t, streams, options) {
  const root = fresh();
  for (const [name, values] of Object.entries(streams)) {
    const records = values.map((body) => ({ body: `${body}` }));
    await pico.stream(`${root}/${name}`, text).appendBatch(records, { create: true });
  }
  const id = root.slice(1);
  await pico.subscription(id).create({ pattern: `${root}/*`, from: "earliest", ...options });
  function work(handle, options, client = pico) {
    const stop = new AbortController();
    const ended = client.subscription(id, json()).work(handle, { ...options, signal: stop.signal });
    const end = () => {
      stop.abort();
      return ended;
    };
    t.after(end);
    return end;
  }
  return { root, id, work };
}

test("workers share streams, and each stream's records come in order", async (t) => {
  const { root, work } = await setUp(t, { a: range(50), b: range(50), c: range(50) });
  const seen = { [`${root}/a`]: [], [`${root}/b`]: [], [`${root}/c`]: [] };
  const counts = () => Object.values(seen).map((values) => values.length);
  async function handle({ stream, body }) {
    seen[stream].push(body);
    await until(() => !counts().includes(0));
  }
  work(handle, { concurrency: 3 });
  await until(() => counts().every((count) => count >= 50));
  assert.deepEqual(Object.values(seen), [range(50), range(50), range(50)]);
});

for (const shared of [true, false]) {
  test(`an exception or a malformed body is a failure, with shared ${shared}`, async (t) => {
    const dead = pico.stream(fresh(), text);
    const deadLetter = { stream: dead.name, maxAttempts: 1 };
    const { work } = await setUp(t, { a: [0, 1, "{", 3] }, { shared, deadLetter, retryDelayMs: 0 });
    const [seen, errors] = [[], []];
    function handle({ body, attempt }) {
      seen.push(`${body}#${attempt}`);
      if (body === 1) throw new Error("no such address");
    }
    work(handle, { onError: (error) => errors.push(error.name) });
    await until(() => seen.includes("3#1"));
    assert.deepEqual(seen, ["0#1", "1#1", "1#2", "3#1"]);
    assert.deepEqual(errors, ["Error", "Error", "SyntaxError", "SyntaxError"]);
    const [first, second] = await all(dead.records());
    assert.deepEqual([first.body, second.body], ["1", "{"]);
    assert.equal(new Map(first.headers).get("pico-error"), "no such address");
  });
}

test("a lease is renewed while a record is handled, and a stop waits for it", async (t) => {
  const { work } = await setUp(t, { a: [0, 1] }, { leaseTtlMs: 2000 });
  const proxy = await startProxy(t, url);
  const renewals = () => proxy.requests.filter((request) => request.url.endsWith("/ack")).length;
  const seen = [];
  async function slowly({ body }) {
    seen.push(`first ${body}`);
    await until(() => renewals() >= 4);
    seen.push("first ended");
  }
  const stop = work(slowly, {}, new Pico(proxy.url, { token: ROOT }));
  await until(() => seen.length > 0);
  work(({ body, attempt }) => seen.push(`second ${body}#${attempt}`));
  await stop();
  await until(() => seen.length >= 3);
  assert.deepEqual(seen, ["first 0", "first ended", "second 1#1"]);
});

test("a job is told that its lease is lost, and the worker goes on", async (t) => {
  const { work } = await setUp(t, { a: [0] }, { leaseTtlMs: 1000, retryDelayMs: 0 });
  const proxy = await startProxy(t, url);
  const seen = [];
  async function handle({ attempt, signal }) {
    seen.push(attempt);
    if (attempt > 1) return;
    proxy.fault = () => 503;
    await once(signal, "abort");
    seen.push(signal.reason.code);
  }
  const end = work(handle, {}, new Pico(proxy.url, { token: ROOT }));
  await until(() => seen.length > 0);
  const logged = t.mock.method(console, "error", () => {}).mock;
  const stop = work(() => {
    throw new Error("not here either");
  });
  await until(() => logged.calls.length > 0);
  assert.equal(logged.calls[0].arguments[1].message, "not here either");
  await stop();
  proxy.plan();
  await until(() => seen.length >= 3);
  await end();
  assert.deepEqual(seen.slice(0, 2), [1, "fenced"]);
});

test("a worker reads the records that do not come with its wake", async (t) => {
  const { root, work } = await setUp(t, { a: range(3) });
  await pico.stream(`${root}/a`).trim(1);
  const front = await serve(t, async (request, response) => {
    const sent = `${await buffer(request)}`.replace('"records":true', '"records":false');
    const headers = { authorization: request.headers.authorization };
    const answer = await fetch(url + request.url, {
      method: request.method,
      headers,
      body: sent || null,
    }).catch(() => {});
    if (!answer) return response.destroy();
    response.writeHead(answer.status, [...answer.headers].flat());
    response.end(Buffer.from(await answer.arrayBuffer()));
  });
  const seen = [];
  const stop = work(({ body }) => seen.push(body), {}, new Pico(front, { token: ROOT }));
  await until(() => seen.length >= 2);
  await stop();
  assert.deepEqual(seen, [1, 2]);
});

test("a seek passes over records, or brings them back", async (t) => {
  const { root, id, work } = await setUp(t, { a: [0] });
  const seen = [];
  await pico.subscription(id).seek("now");
  await pico.stream(`${root}/a`, text).append("1");
  work(({ body }) => seen.push(body));
  await until(() => seen.length > 0);
  await pico.subscription(id).seek(new Date(0));
  await until(() => seen.length >= 3);
  assert.deepEqual(seen, [1, 0, 1]);
});

test("a worker of a deleted subscription ends with an error", async (t) => {
  const { id } = await setUp(t, {});
  await pico.subscription(id).delete();
  await assert.rejects(pico.subscription(id).work(assert.fail, { concurrency: 2 }), {
    code: "not_found",
  });
});

test("a webhook's call is verified, and one that was changed is not", async (t) => {
  const calls = [];
  const site = await serve(t, async (request, response) => {
    calls.push({ signature: request.headers["webhook-signature"], body: await buffer(request) });
    response.end('{"done":true}');
  });
  const { root, id } = await setUp(t, { a: [0, 1] }, { webhookUrl: `${site}/wake` });
  await until(() => calls.length > 0);
  const call = { ...calls[0], subscription: id, url: `${site}/wake` };
  assert.deepEqual(await pico.verifyWebhook(call), {
    streams: [{ stream: `${root}/a`, partition: 0, startSeq: 0, nextSeq: 2, attempt: 1 }],
  });
  for (const [change, message] of [
    [{ body: `${call.body} ` }, /does not match/],
    [{ signature: undefined }, /no signature/],
    [{ signature: call.signature.replace(/t=\d+/, "t=1700000000") }, /not from this time/],
    [{ signature: call.signature.replace("kid=", "kid=x") }, /unknown key/],
    [{ subscription: "other" }, /another subscription/],
    [{ url: site }, /another subscription or URL/],
  ]) {
    await assert.rejects(pico.verifyWebhook({ ...call, ...change }), {
      code: "bad_signature",
      message,
    });
  }
});
