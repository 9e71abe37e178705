// Pretend thermometers. Each writes to a stream of its own, and knows nothing of who reads it.
import { setTimeout as sleep } from "node:timers/promises";
import { readOptions, send } from "./common.mjs";

const { root, counts } = readOptions({ devices: 10, readings: Infinity });

/** @param {string} url */
async function run(url) {
  await send("PUT", url);
  let celsius = 15 + 10 * Math.random();
  for (let reading = 0; reading < counts.readings; reading++) {
    await sleep(1000 * Math.random());
    celsius += Math.random() - 0.5;
    await send("POST", url, { body: { reading, celsius: Number(celsius.toFixed(1)) } });
  }
}

await Promise.all(Array.from({ length: counts.devices }, (_, id) => run(`${root}/devices/${id}`)));
