import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { DurableStream, IdempotentProducer } from "@durable-streams/client";
import { bounded, freshUrl } from "./support.js";

test("200 pipelined tokens read back exactly, and none gets a 409", bounded, async (t) => {
  const handle = await DurableStream.create({ url: freshUrl(), contentType: "text/plain" });
  const tokens = Array.from({ length: 200 }, (_, i) => ` token${i}`);
  const statuses = [];
  const errors = [];
  let inFlight = 0;
  let mostInFlight = 0;
  const producer = new IdempotentProducer(handle, "model", {
    lingerMs: 0,
    onError: (error) => errors.push(error),
    fetch: async (...request) => {
      mostInFlight = Math.max(mostInFlight, ++inFlight);
      const response = await fetch(...request).finally(() => inFlight--);
      statuses.push(response.status);
      return response;
    },
  });

  const start = performance.now();
  for (const token of tokens) {
    producer.append(token);
    await sleep(10);
  }
  await producer.flush();
  const elapsed = Math.round(performance.now() - start);
  const conflicts = statuses.filter((status) => status === 409).length;
  t.diagnostic(
    `${elapsed} ms, ${statuses.length} requests, up to ${mostInFlight} at once, ${conflicts} got 409`,
  );

  assert.deepEqual(errors, []);
  assert.equal(await (await handle.stream({ live: false })).text(), tokens.join(""));
  assert.deepEqual(new Set(statuses), new Set([200]));
});
