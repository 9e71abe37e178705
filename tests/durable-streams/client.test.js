// The official TypeScript client against a node.
import assert from "node:assert/strict";
import { test } from "node:test";
import {
  DurableStream,
  IdempotentProducer,
  StaleEpochError,
  stream,
} from "@durable-streams/client";
import { bounded, eventually, freshUrl } from "./support.js";

const create = (contentType, options) =>
  DurableStream.create({ url: freshUrl(), contentType, ...options });
const catchUp = (handle, offset) => handle.stream({ offset, live: false });
const textOf = async (handle, offset) => (await catchUp(handle, offset)).text();

test("create stores the type and the first bytes", bounded, async () => {
  const handle = await create("text/plain", { body: "first" });
  const head = await handle.head();
  assert.equal(head.contentType, "text/plain");
  assert.equal(head.streamClosed, false);
  assert.equal(await textOf(handle), "first");
});

test("create can be repeated, but not with another type", bounded, async () => {
  const handle = await create("text/plain", { body: "kept" });
  await create("text/plain", { url: handle.url });
  await assert.rejects(create("application/json", { url: handle.url }), { status: 409 });
  assert.equal(await textOf(handle), "kept");
});

test("a catch-up read resumes at the offset that the last one gave", bounded, async () => {
  const handle = await create("text/plain");
  await handle.append("Hello");
  const first = await catchUp(handle);
  assert.equal(await first.text(), "Hello");
  await handle.append(" wide");
  await handle.append(" world");
  assert.equal(await textOf(handle, first.offset), " wide world");
  assert.equal(await textOf(handle, (await handle.head()).offset), "");
});

test("JSON messages keep their boundaries", bounded, async () => {
  const handle = await create("application/json");
  const messages = [{ n: 1 }, [2, 3], "four", null];
  await Promise.all(messages.map((message) => handle.append(JSON.stringify(message))));
  assert.deepEqual(await (await catchUp(handle)).json(), messages);
});

test("an append whose Stream-Seq goes backwards is refused", bounded, async () => {
  const handle = await create("text/plain");
  await handle.append("kept", { seq: "b" });
  await assert.rejects(handle.append("refused", { seq: "a" }), { status: 409 });
  assert.equal(await textOf(handle), "kept");
});

const kinds = [
  {
    contentType: "text/plain",
    pieces: ["Hello", " world", "\n  indented\n\n", "héllo 🌍"],
    encode: (piece) => piece,
    read: (response) => response.textStream(),
    join: (pieces) => pieces.join(""),
  },
  {
    contentType: "application/json",
    pieces: [{ text: "Hello" }, { text: " two\nlines" }, [1, 2], "🌍"],
    encode: (piece) => JSON.stringify(piece),
    read: (response) => response.jsonStream(),
    join: (pieces) => pieces,
  },
  {
    contentType: "application/octet-stream",
    pieces: [[0], [10, 13], Array.from({ length: 256 }, (_, byte) => byte), [255, 254]],
    encode: (piece) => Uint8Array.from(piece),
    read: (response) => response.bodyStream(),
    join: (pieces) => pieces.flatMap((piece) => [...piece]),
  },
];

for (const live of ["long-poll", "sse"]) {
  for (const { contentType, pieces, encode, read, join } of kinds) {
    test(`${live} follows ${contentType} until the stream closes`, bounded, async (t) => {
      const handle = await create(contentType);
      await handle.append(encode(pieces[0]));
      const modes = new Set();
      const response = await stream({
        url: handle.url,
        live,
        signal: t.signal,
        fetch: (url, init) => {
          modes.add(new URL(url).searchParams.get("live"));
          return fetch(url, init);
        },
      });
      const received = [];
      const reading = (async () => {
        for await (const piece of read(response)) received.push(piece);
      })();

      for (let sent = 1; sent < pieces.length; sent++) {
        await eventually(() => assert.deepEqual(join(received), join(pieces.slice(0, sent))));
        await handle.append(encode(pieces[sent]));
      }
      await handle.close();
      await reading;

      assert.deepEqual(join(received), join(pieces));
      assert.equal(response.streamClosed, true);
      assert.deepEqual(modes, new Set([null, live]));
    });
  }
}

test("close adds the last bytes and refuses any more", bounded, async () => {
  const handle = await create("text/plain", { body: "The" });
  const { finalOffset } = await handle.close({ body: " end" });
  const head = await handle.head();
  assert.equal(head.streamClosed, true);
  assert.equal(head.offset, finalOffset);
  assert.deepEqual(await handle.close(), { finalOffset });
  await assert.rejects(handle.append("more"), { status: 409 });
  assert.equal(await textOf(handle), "The end");
});

test("a producer's pipelined batches keep their order", bounded, async () => {
  const handle = await create("application/json");
  const errors = [];
  const producer = new IdempotentProducer(handle, "writer", {
    maxBatchBytes: 8,
    onError: (error) => errors.push(error),
  });
  const numbers = Array.from({ length: 300 }, (_, i) => i);
  for (const number of numbers) producer.append(String(number));
  await producer.close();
  assert.deepEqual(errors, []);
  assert.deepEqual(await (await catchUp(handle)).json(), numbers);
  assert.equal((await handle.head()).streamClosed, true);
});

test("a producer's batch that is sent twice is stored once", bounded, async () => {
  const handle = await create("text/plain");
  const statuses = [];
  const producer = new IdempotentProducer(handle, "writer", {
    fetch: async (...request) => {
      const first = await fetch(...request);
      const second = await fetch(...request);
      statuses.push(first.status, second.status);
      return second;
    },
  });
  for (const token of ["only", " once"]) {
    producer.append(token);
    await producer.flush();
  }
  assert.deepEqual(statuses, [200, 204, 200, 204]);
  assert.equal(await textOf(handle), "only once");
});

test("a producer that claims the next epoch fences the old one", bounded, async () => {
  const handle = await create("text/plain");
  const errors = [];
  const onError = (error) => errors.push(error);
  const old = new IdempotentProducer(handle, "writer", { epoch: 3, onError });
  const successor = new IdempotentProducer(handle, "writer", { autoClaim: true, onError });
  for (const [producer, text] of [
    [old, "old"],
    [successor, " new"],
    [old, " zombie"],
  ]) {
    producer.append(text);
    await producer.flush();
  }
  assert.deepEqual(errors, [new StaleEpochError(4)]);
  assert.equal(await textOf(handle), "old new");
});

test("a deleted stream is gone", bounded, async () => {
  const handle = await create("text/plain", { body: "brief" });
  await handle.delete();
  assert.deepEqual(await handle.head(), { exists: false });
  await assert.rejects(catchUp(handle), { status: 404 });
  await assert.rejects(handle.append("late"), { status: 404 });
});
