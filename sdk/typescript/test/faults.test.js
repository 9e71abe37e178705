// What the client does when nodes fail, go silent, redirect or refuse its token.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { getEventListeners, once } from "node:events";
import { connect } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { json, Pico, PicoError, signToken } from "pico-client";
import {
  all,
  bodies,
  fresh,
  ROOT,
  range,
  serve,
  startNode,
  startProxy,
  test,
  until,
} from "./support.js";

const url = await startNode("--sse-max-duration-sec", "1");
const pico = new Pico(url, { token: ROOT });

/** A new stream, both directly and through a proxy. */
async function setUp(t, options) {
  const direct = pico.stream(fresh(), json());
  await direct.create();
  const proxy = await startProxy(t, url);
  const client = new Pico(proxy.url, { token: ROOT, ...options });
  const stored = async () => bodies(await all(direct.records()));
  return { direct, proxy, client, stream: client.stream(direct.name, json()), stored };
}

test("an append whose answer is lost is stored once", async (t) => {
  const { proxy, client, stream, stored } = await setUp(t);
  proxy.plan("lose", 503, "lose");
  assert.deepEqual(await stream.append(0, { matchSeq: 0 }), { startSeq: 0, nextSeq: 1 });
  proxy.plan("lose", 504);
  const [{ startSeq }] = await client.appendAll([{ stream, records: [{ body: 1 }] }]);
  assert.equal(startSeq, 1);
  await client.appendAll([{ stream, records: [{ body: 2 }] }]);
  assert.deepEqual(await stored(), [0, 1, 2]);
});

test("a stream gets one producer id from a process, and more only for appends that overlap", async (t) => {
  const proxy = await startProxy(t, url);
  const names = range(5).map(fresh);
  const append = (name) =>
    new Pico(proxy.url, { token: ROOT }).stream(name, json()).append(0, { create: true });
  const ids = () => new Set(proxy.requests.map(({ headers }) => headers["pico-producer-id"]));
  for (const _ of range(2)) await Promise.all(names.map(append));
  assert.equal(ids().size, 1);
  proxy.plan("lose", "lose");
  await Promise.all(range(3).map(() => append(names[0])));
  assert.equal(ids().size, 3);
  assert.equal((await pico.stream(names[0]).info()).nextSeq, 5);
});

test("an append that is not numbered is retried only while it cannot have happened", async (t) => {
  const { proxy, stream, stored } = await setUp(t, { idempotent: false });
  proxy.plan(503, 429, "lose");
  await assert.rejects(stream.append(0), { code: "no_answer", mayHaveHappened: true });
  assert.deepEqual(await stored(), [0]);
});

test("an error says whether any attempt may have been stored", async (t) => {
  const { proxy, stream } = await setUp(t);
  proxy.plan("lose", 403);
  await assert.rejects(stream.append(0), { status: 403, mayHaveHappened: true });
  proxy.plan(503, 403);
  await assert.rejects(stream.append(0), { status: 403, mayHaveHappened: false });
  proxy.plan("lose", 403);
  await assert.rejects(stream.read(), { status: 403, mayHaveHappened: false });
});

test("a call gives up when its time for retries is over", async (t) => {
  const { proxy, stream } = await setUp(t, { retryForMs: 50 });
  proxy.fault = () => 503;
  await assert.rejects(stream.append(0), {
    name: "PicoError",
    code: "unavailable",
    retryable: true,
  });
  assert.ok(proxy.requests.length > 1);
});

test("a wrong address fails at once, except for what is retried for ever", async (t) => {
  // The port at a connection's near end is ours, and nothing listens on it.
  const socket = connect({ port: new URL(url).port, host: "127.0.0.1", localAddress: "127.0.0.1" });
  t.after(() => socket.destroy());
  await once(socket, "connect");
  const address = `127.0.0.1:${socket.localPort}`;
  const stream = new Pico(address, { retryForMs: 3_600_000 }).stream("/a");
  await assert.rejects(stream.append(null), { code: "no_answer", mayHaveHappened: false });
  const stop = new AbortController();
  const reader = stream.follow({ signal: stop.signal, onStatus: (status) => stop.abort(status) });
  await assert.rejects(reader.next(), /^reconnecting$/);
  assert.equal(
    await new Pico(`${address}, ${url}/_ds,`, { token: ROOT }).stream("/a").info(),
    null,
  );
});

test("a call that is slower than the time-out succeeds in the end", async (t) => {
  const { proxy, stream, stored } = await setUp(t, { timeoutMs: 250 });
  proxy.fault = () => sleep(300);
  await stream.append(0);
  assert.deepEqual(await stored(), [0]);
});

test("a signal ends a call, and keeps no listener afterwards", async (t) => {
  const { proxy, stream } = await setUp(t);
  const controller = new AbortController();
  const { signal } = controller;
  proxy.plan(503);
  await stream.append(0, { signal });
  for await (const _ of stream.follow({ signal })) break;
  const producer = stream.producer({ signal });
  await producer.send(1);
  await producer.flush();
  assert.deepEqual(getEventListeners(signal, "abort"), []);

  proxy.pause();
  await producer.send(2);
  const calls = [stream.read({ signal }), stream.follow({ signal }).next(), producer.flush()];
  controller.abort(new Error("enough"));
  await Promise.all(calls.map((call) => assert.rejects(call, /^Error: enough$/)));
});

test("a redirect keeps the token and the body", async (t) => {
  const front = await serve(t, (request, response) =>
    response.writeHead(307, { location: url + request.url }).end(),
  );
  const stream = new Pico(front, { token: ROOT }).stream(fresh(), json());
  await stream.append("kept", { create: true, close: true });
  assert.deepEqual(bodies(await all(stream.follow())), ["kept"]);
});

test("a server that is not pico gets a clear error", async (t) => {
  const other = new Pico(await serve(t, (_, response) => response.end("<html>")));
  const stream = other.stream("/a");
  for (const call of [
    () => stream.read(),
    () => stream.append(null),
    () => all(stream.follow()),
    () => all(other.list()),
  ]) {
    await assert.rejects(call, { code: "unexpected_answer" });
  }
});

test("calls, readers and watches leave a paused node", async (t) => {
  const { direct, proxy } = await setUp(t);
  const client = () => new Pico([proxy.url, url], { token: ROOT, timeoutMs: 400 });
  const reader = client().stream(direct.name, json()).follow();
  const watch = client().watch({ streams: { [direct.name]: 0 }, codec: json() });
  t.after(() => Promise.all([reader.return(), watch.return()]));
  const next = async () => {
    const [record, event] = await Promise.all([reader.next(), watch.next()]);
    return [record.value.body, ...bodies(event.value.records)];
  };
  await direct.append(0);
  assert.deepEqual(await next(), [0, 0]);
  proxy.pause();
  const [seen] = await Promise.all([next(), client().stream(direct.name, json()).append(1)]);
  assert.deepEqual(seen, [1, 1]);
});

test("a 503 does not lead straight back to a paused node", async (t) => {
  const [{ direct, proxy: paused }, busy] = [await setUp(t), await startProxy(t, url)];
  paused.pause();
  busy.plan(503, 503);
  const client = new Pico([paused.url, busy.url], { token: ROOT, timeoutMs: 2000 });
  await client.stream(direct.name).read();
  assert.equal(paused.requests.length, 1);
});

test("a reader and a watch outlast the time for retries, and miss or repeat nothing", async (t) => {
  const { direct, proxy, client, stream } = await setUp(t, { retryForMs: 0 });
  await direct.append("old");
  const [read, watched, statuses] = [[], [], [[], []]];
  const onStatus = (i) => (status) => statuses[i].push(status);
  const following = (async () => {
    for await (const { body } of stream.follow({ from: "now", onStatus: onStatus(0) }))
      read.push(body);
  })();
  const watching = (async () => {
    const options = { prefix: direct.name, codec: json(), onStatus: onStatus(1) };
    for await (const { records, closed } of client.watch(options)) {
      watched.push(...bodies(records));
      if (closed) return;
    }
  })();
  await until(() => statuses.flat().length === 2);
  for (const body of range(3)) {
    proxy.requests = [];
    proxy.fault = () => 503;
    proxy.cut();
    await direct.append(body, { close: body === 2 });
    await until(() => proxy.requests.length >= 6);
    proxy.plan();
    await until(() => read.length > body && watched.length > body);
  }
  await Promise.all([following, watching]);
  assert.deepEqual([read, watched], [range(3), range(3)]);
  const expected = ["live", ...range(3).flatMap(() => ["reconnecting", "live"])];
  assert.deepEqual(statuses, [expected, expected]);
});

test("a reader does not go on in a stream that has taken the name", async (t) => {
  const { direct, proxy, stream } = await setUp(t);
  await direct.append(0);
  const reader = stream.follow();
  await reader.next();
  proxy.cut();
  await direct.delete();
  await direct.appendBatch([{ body: "a" }, { body: "b" }], { create: true });
  await assert.rejects(reader.next(), { code: "stream_replaced" });
});

test("a watch resumes from a cursor, and tells of a delete", async (t) => {
  const { direct } = await setUp(t);
  const options = { streams: { [direct.name]: "earliest" }, codec: json() };
  await direct.append(0);
  let cursor;
  for await ({ cursor } of pico.watch(options)) break;
  await direct.append(1);
  const watch = pico.watch({ ...options, cursor });
  t.after(() => watch.return());
  assert.deepEqual(bodies((await watch.next()).value.records), [1]);
  await direct.delete();
  assert.equal((await watch.next()).value.deleted, true);
});

test("a producer stores each record once and in order, whatever is lost", async (t) => {
  const { direct, proxy, stream, stored } = await setUp(t);
  await direct.delete();
  proxy.plan(503, null, "lose", null, null, null, "lose", 504, null, "lose");
  const acks = [];
  const producer = stream.producer({
    create: true,
    batchBytes: 1000,
    onAck: (ack) => acks.push(ack),
  });
  for (const value of range(1000)) await producer.send(value);
  await producer.flush();
  assert.deepEqual(await stored(), range(1000));
  let next = 0;
  for (const { startSeq, count } of acks) {
    assert.equal(startSeq, next);
    next += count;
  }
  assert.deepEqual([next, producer.stored], [1000, 1000]);
});

test("a producer pipelines five batches, and then pushes back", async (t) => {
  const { proxy, stream, stored } = await setUp(t, { timeoutMs: 60_000 });
  let release;
  const released = new Promise((resolve) => {
    release = resolve;
  });
  proxy.fault = () => released;
  const producer = stream.producer({ batchBytes: 1 });
  let accepted = 0;
  const sends = range(8).map((value) => producer.send(value).then(() => accepted++));
  await until(() => proxy.requests.length >= 5);
  assert.deepEqual([proxy.requests.length, accepted], [5, 5]);
  release();
  await Promise.all([...sends, producer.flush()]);
  assert.deepEqual(await stored(), range(8));
});

test("a producer sends without a flush, survives a bad record, and ends when fenced", async (t) => {
  const { stream, stored } = await setUp(t);
  const [first, second] = [0, 1].map(() => stream.producer({ id: "p" }));
  await assert.rejects(first.send(0, { key: "k", headers: { bad: 7 } }), TypeError);
  await first.send(0);
  await until(() => first.stored === 1);
  await second.send(1);
  await second.flush();
  await first.send(2);
  await assert.rejects(first.flush(), { code: "fenced", mayHaveHappened: false });
  await assert.rejects(first.send(3), PicoError);
  assert.deepEqual(await stored(), [0, 1]);
});

test("a producer's id serves again in a later run", async (t) => {
  const { direct, stored } = await setUp(t);
  const program = `
    import { json, Pico } from "pico-client";
    const pico = new Pico("${url}", { token: "${ROOT}" });
    const producer = pico.stream("${direct.name}", json()).producer({ id: "p" });
    await producer.send(0);
    await producer.flush();`;
  const options = { cwd: new URL(".", import.meta.url) };
  for (const _ of range(2)) {
    await promisify(execFile)(process.execPath, ["--input-type=module", "-e", program], options);
  }
  assert.deepEqual(await stored(), [0, 0]);
});

test("a producer does not go on in a stream that has taken the name", async (t) => {
  const { direct, stored } = await setUp(t);
  const producer = direct.producer();
  await producer.send(0);
  await producer.flush();
  await direct.delete();
  await direct.create();
  await producer.send(1);
  await assert.rejects(producer.flush(), { code: "sequence_gap", message: /made again/ });
  assert.deepEqual(await stored(), []);
});

test("calls share one renewal of a token, and a second refusal is final", async (t) => {
  const { direct } = await setUp(t);
  const tokens = ["stale", new Error("away"), `${ROOT}\n`];
  async function token() {
    const next = tokens.shift();
    if (next instanceof Error) throw next;
    return next;
  }
  const stream = new Pico(url, { token }).stream(direct.name);
  await Promise.all(range(5).map(() => stream.read()));
  assert.deepEqual(tokens, []);
  const refused = new Pico(url, { token: () => "stale" }).stream(direct.name);
  await assert.rejects(refused.read(), { code: "unauthenticated" });
});

test("a signed token does only what it says, and a reader outlives it", async (t) => {
  const { direct } = await setUp(t);
  let signed = 0;
  function token() {
    return signToken(ROOT, { stream: direct.name, lifetimeSec: signed++ ? 600 : 1 });
  }
  const client = new Pico(url, { token });
  const following = all(client.stream(direct.name, json()).follow());
  await until(() => signed > 1);
  await direct.append(0, { close: true });
  assert.deepEqual(bodies(await following), [0]);
  await assert.rejects(client.stream(direct.name).append(null), { code: "permission_denied" });
  await assert.rejects(client.stream(fresh()).read(), { code: "permission_denied" });
  await assert.rejects(signToken("no token", { stream: "/a" }), TypeError);
  await assert.rejects(signToken(ROOT, {}), TypeError);
  await assert.rejects(signToken(ROOT, { prefix: "/", lifetimeSec: 1e6 }), RangeError);
});
