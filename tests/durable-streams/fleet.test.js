import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { bounded, freshUrl } from "./support.js";

test("the fleet's worker prints each device's readings, and resumes", bounded, async (t) => {
  const root = freshUrl();
  const run = (name, ...flags) => {
    const script = fileURLToPath(new URL(`../../examples/fleet/${name}.mjs`, import.meta.url));
    const args = [script, "--ds-url", root, ...flags];
    return promisify(execFile)(process.execPath, args, { signal: t.signal });
  };
  /** The numbers of the readings that were printed, by stream. */
  const readings = ({ stdout }) => {
    const found = {};
    for (const line of stdout.trimEnd().split("\n")) {
      const [stream, json] = line.split("\t");
      found[stream] = [...(found[stream] ?? []), JSON.parse(json).reading];
    }
    return found;
  };

  const live = run("worker", "--count", "4");
  await once(live.child.stderr, "data");
  await run("devices", "--devices", "2", "--readings", "2");
  assert.deepEqual(readings(await live), { "/devices/0": [0, 1], "/devices/1": [0, 1] });

  await run("devices", "--devices", "3", "--readings", "1");
  const resumed = await run("worker", "--count", "3");
  assert.deepEqual(readings(resumed), { "/devices/0": [0], "/devices/1": [0], "/devices/2": [0] });
});
