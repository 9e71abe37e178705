import assert from "node:assert/strict";
import { json, Pico, text } from "pico-client";
import { all, bodies, fresh, ROOT, range, startNode, test } from "./support.js";

// Durable Streams has the root here, which the client must not mind.
const pico = new Pico(await startNode("--protocol", "ds"), { token: ROOT });

async function filled(count) {
  const stream = pico.stream(fresh(), json());
  await stream.appendBatch(
    range(count).map((body) => ({ body })),
    { create: true },
  );
  return stream;
}

test("a stream is created, described, closed and deleted", async () => {
  const stream = pico.stream(`${fresh()}/a b%2F?#é`, text);
  assert.equal(await stream.info(), null);
  assert.equal(await stream.create({ ttlSec: 600 }), true);
  assert.equal(await stream.create({ ttlSec: 600 }), false);
  await assert.rejects(stream.create(), { code: "conflict", status: 409 });
  assert.deepEqual(await stream.append("a"), { startSeq: 0, nextSeq: 1 });
  await stream.close();
  const { streamId, ...info } = await stream.info();
  assert.match(streamId, /^\d+$/);
  const expected = { contentType: "text/plain", partitions: 1, startSeq: 0, nextSeq: 1 };
  assert.deepEqual(info, { ...expected, closed: true });
  await assert.rejects(stream.append("b"), { code: "closed", nextSeq: 1, mayHaveHappened: false });
  assert.deepEqual([await stream.delete(), await stream.delete()], [true, false]);
});

test("every kind of record reads the same by page and live, however it was appended", async () => {
  const binary = Uint8Array.of(0xff, 0, 0xfe);
  const headers = [
    ["a", "é"],
    ["a", binary],
    ["b", null],
  ];
  const records = [
    { key: "\ufeff🌍", headers, body: binary },
    { key: binary, headers: [], body: null },
    { key: "", headers: [], body: new Uint8Array() },
    { headers: [], body: new TextEncoder().encode("\ufeffa\r\n\u2028".repeat(20_000)) },
  ];
  const stream = pico.stream(fresh());
  await stream.appendBatch(records, { create: true });
  await pico.appendAll([{ stream, records, close: true }]);
  const paged = await all(stream.records());
  assert.deepEqual(await all(stream.follow()), paged);
  const given = paged.map(({ seq, timestamp, ...rest }) => rest);
  assert.deepEqual(given, [...records, ...records]);
});

test("headers may be an object, a Map or pairs", async () => {
  const pairs = [["a", "b"]];
  const records = [{ a: "b" }, new Map(pairs), pairs].map((headers) => ({ body: null, headers }));
  const stream = pico.stream(fresh());
  await stream.appendBatch(records, { create: true });
  const stored = (await stream.read()).records.map((record) => record.headers);
  assert.deepEqual(stored, [pairs, pairs, pairs]);
});

test("a body that does not fit the codec is named", async () => {
  const stream = pico.stream(fresh(), text);
  await stream.appendBatch([{ body: "0" }, { body: "{" }], { create: true });
  await assert.rejects(pico.stream(stream.name, json()).read(), /record 1 does not fit/);
});

test("reads begin at a seq, a time, a snapshot, the start or the end", async () => {
  const stream = await filled(4);
  await stream.append(4, { snapshot: true, matchSeq: 4 });
  assert.equal(await stream.trim(1), 1);
  const from = async (from) => bodies((await stream.read({ from })).records);
  assert.deepEqual(await from(), [1, 2, 3, 4]);
  assert.deepEqual(await from(3), [3, 4]);
  assert.deepEqual(await from("snapshot"), [4]);
  assert.deepEqual(await from("now"), []);
  assert.deepEqual(await from(new Date(Date.now() + 60_000)), []);
  assert.deepEqual(await from(new Date(0)), [1, 2, 3, 4]);
  const { nextSeq, upToDate } = await stream.read({ limit: 2 });
  assert.deepEqual([nextSeq, upToDate], [3, false]);
  await assert.rejects(from(0), { code: "offset_gone", startSeq: 1 });
  await assert.rejects(stream.append(5, { matchSeq: 2 }), { code: "match_failed", nextSeq: 5 });
});

test("records goes through several pages", async () => {
  const stream = pico.stream(fresh(), text);
  const values = range(3).map((i) => `${i}`.repeat(700_000));
  for (const value of values) await stream.append(value, { create: true });
  assert.deepEqual(bodies(await all(stream.records())), values);
});

test("last scrolls back to the start", async () => {
  const stream = await filled(5);
  const pages = [];
  let before;
  do {
    const page = await stream.last(2, { before });
    pages.push(bodies(page.records));
    before = page.prevSeq;
  } while (before !== undefined);
  assert.deepEqual(pages, [[3, 4], [1, 2], [0]]);
});

test("a fork has its source's records below a seq", async () => {
  const source = pico.stream(`${fresh()}/é %`, json());
  await source.appendBatch([{ body: 0 }, { body: 1 }], { create: true });
  const fork = await source.fork(fresh(), { at: 1, attributes: { title: "🌍" } });
  await fork.append("own");
  assert.deepEqual(bodies(await all(fork.records())), [0, "own"]);
  assert.deepEqual(await fork.attributes(), { title: "🌍" });
});

test("a partition is chosen by number or by key", async () => {
  const stream = pico.stream(fresh(), text);
  await stream.create({ partitions: 4 });
  const { partition } = await stream.append("keyed", { key: "k" });
  const chosen = stream.withPartition(partition);
  await chosen.append("numbered");
  assert.deepEqual(bodies(await all(chosen.records())), ["keyed", "numbered"]);
  assert.equal((await chosen.info()).nextSeq, 2);
  assert.equal((await stream.info()).partitions, 4);
});

test("attributes are merged, and updates by function lose none", async () => {
  const stream = pico.stream(fresh());
  await stream.create({ attributes: { draft: true, count: 0 } });
  assert.deepEqual(await stream.updateAttributes({ draft: null }), { count: 0 });
  const increment = () => stream.updateAttributes(async ({ count }) => ({ count: count + 1 }));
  await Promise.all(range(4).map(increment));
  assert.deepEqual(await stream.attributes(), { count: 4 });
});

test("a listing goes through every page, and a prefix is deleted", async () => {
  const prefix = `${fresh()}/`;
  const names = range(102).map((i) => prefix + (100 + i));
  await Promise.all(names.map((name) => pico.stream(name).create({ attributes: { name } })));
  const listed = await all(pico.list({ prefix }));
  assert.deepEqual(
    listed.map(({ name, attributes }) => [name, attributes.name]),
    names.map((name) => [name, name]),
  );
  await pico.stream(names[50], text).append("newest");
  assert.equal((await pico.list({ prefix, order: "recent" }).next()).value.name, names[50]);
  assert.deepEqual(await pico.deletePrefix(prefix), { deleted: 102, forks: [], otherForks: 0 });
});

test("an atomic append stores all of its parts or none", async () => {
  const [a, b] = [await filled(1), pico.stream(fresh(), text)];
  const create = { expiresAt: new Date(Date.now() + 600_000) };
  const parts = (matchSeq) => [
    { stream: b, records: [{ body: "x" }], create },
    { stream: a, records: [{ body: 1 }], matchSeq },
  ];
  await assert.rejects(pico.appendAll(parts(0)), { code: "match_failed", part: 1, nextSeq: 1 });
  assert.deepEqual(await pico.appendAll(parts(1)), [
    { startSeq: 0, nextSeq: 1, partition: 0 },
    { startSeq: 1, nextSeq: 2, partition: 0 },
  ]);
  assert.equal((await b.info()).contentType, "text/plain");
});

test("appends at once, and one after another, are each stored", async () => {
  const stream = await filled(1);
  for (const round of [0, 1]) {
    await Promise.all(range(20).map((i) => stream.append(1 + 20 * round + i)));
  }
  const stored = bodies(await all(stream.records()));
  assert.deepEqual(
    stored.sort((a, b) => a - b),
    range(41),
  );
});

test("bad arguments are refused before any request", async () => {
  for (const name of ["", "/", "/_append", "/a/../b", "/a/.", "/a/__ds/b"]) {
    assert.throws(() => pico.stream(name), /is no stream's name/);
  }
  assert.throws(() => pico.subscription("a/b"), /is no subscription's id/);
  for (const endpoints of [[], "", "ftp://127.0.0.1", "http://user:secret@127.0.0.1"]) {
    assert.throws(() => new Pico(endpoints), /endpoint/);
  }
  assert.throws(() => new Pico("127.0.0.1", { timeoutMs: 0 }), RangeError);
  assert.throws(() => new Pico("127.0.0.1", { token: "a b" }), TypeError);
  await assert.rejects(pico.stream(fresh(), json()).append(undefined), TypeError);
  await assert.rejects(pico.stream(fresh()).append({}), TypeError);
  assert.throws(() => new Pico(), /at least one endpoint/);
  assert.throws(() => pico.stream("/a", json), /a codec is/);
  const stream = pico.stream(fresh(), json());
  const part = { stream, records: [{ body: 0 }], create: true };
  for (const [call, message] of [
    [() => stream.appendBatch([1, 2]), /needs a body/],
    [() => stream.read({ limit: 0 }), /above 0/],
    [() => stream.read(5), /object of options/],
    [() => stream.records(5).next(), /object of options/],
    [() => stream.follow("now").next(), /object of options/],
    [() => pico.list("/a/").next(), /object of options/],
    [() => pico.appendAll([{ ...part, matchSeq: Number.NaN }]), /match_seq cannot be NaN/],
    [() => pico.appendAll([{ ...part, create: { expiresAt: new Date("?") } }]), /Invalid time/],
    [() => pico.subscription("a").create({ pattern: "a", from: new Date("?") }), /Invalid time/],
    [() => pico.subscription("a").work({}), /needs a function/],
  ]) {
    await assert.rejects(call, message);
  }
});
