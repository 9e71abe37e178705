// Prints the new readings of every device: claim the streams that have some, read, acknowledge.
import { randomUUID } from "node:crypto";
import { readOptions, send } from "./common.mjs";

const { root, counts } = readOptions({ count: Infinity });
const subscription = `${root}/__ds/subscriptions/fleet`;
const worker = randomUUID();
let printed = 0;

/**
 * Prints a page of a stream's readings, and returns where the next begins. What lies beyond it
 * comes with a later claim.
 * @param {{path: string, acked_offset: string}} link
 */
async function print({ path, acked_offset }) {
  const url = `${root}/${path.split("/").map(encodeURIComponent).join("/")}`;
  const page = await send("GET", `${url}?offset=${acked_offset}`, { allow: [404, 410] });
  // It was trimmed past the cursor, or deleted since the claim.
  if (!page.ok) return page.headers.get("Stream-Start-Offset") ?? acked_offset;
  for (const reading of page.json) {
    console.log(`/${path}\t${JSON.stringify(reading)}`);
    printed++;
  }
  return page.headers.get("Stream-Next-Offset");
}

await send("PUT", subscription, {
  body: { type: "pull-wake", pattern: "devices/*", lease_ttl_ms: 10_000 },
});
console.error("Following /devices/*");

while (printed < counts.count) {
  // 409: nothing new came in that time, or another worker kept the lease.
  const claim = await send("POST", `${subscription}/claim`, {
    body: { worker, wait_ms: 20_000 },
    allow: [409],
  });
  if (!claim.ok) continue;

  const { streams, wake_id, generation, token } = claim.json;
  const acks = [];
  for (const link of streams) acks.push({ stream: link.path, offset: await print(link) });
  // 409: the lease ran out, so these readings will be handed out again.
  const body = { wake_id, generation, acks, done: true };
  await send("POST", `${subscription}/ack`, { body, token, allow: [409] });
}
