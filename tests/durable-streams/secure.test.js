// HTTP clients and examples/signed-tokens, against two nodes with `--auth required` and TLS.
//
// PICO_URL, DS_URL and PICO_ADMIN_URL are node 1's, and each test's stream is on node 2. ROUTING is
// the nodes' `--routing`. PICO_TOKEN has every right. CA_FILE and NODE_EXTRA_CA_CERTS name the
// authority that signed the nodes' certificate.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { copyFileSync, mkdtempSync, rmSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after, describe, test } from "node:test";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import { DurableStream, IdempotentProducer, stream } from "@durable-streams/client";
import { baseUrl, bounded, eventually, PATIENCE_MS } from "./support.js";

const { CA_FILE, PICO_ADMIN_URL, PICO_TOKEN, PICO_URL, ROUTING } = process.env;
assert.ok(["redirect", "proxy"].includes(ROUTING), "Set ROUTING to redirect or proxy");

const PYTHON = "../../.rig/python/bin/python";
const EXAMPLES = "../../examples/signed-tokens";

// The example has no packages of its own, so a copy of it runs beside this folder's.
const scratch = mkdtempSync(join(tmpdir(), "pico-secure-"));
after(() => rmSync(scratch, { recursive: true }));
const signScript = join(scratch, "sign.mjs");
copyFileSync(`${EXAMPLES}/sign.mjs`, signScript);
symlinkSync(resolve("node_modules"), join(scratch, "node_modules"));
const { sign } = await import(pathToFileURL(signScript));

const bearer = (token) => ({ Authorization: `Bearer ${token}` });

async function run(program, args, env) {
  const options = { env: { ...process.env, ...env }, timeout: 2 * PATIENCE_MS };
  return (await promisify(execFile)(program, args, options)).stdout;
}

async function admin(method, path, body) {
  const response = await fetch(`${PICO_ADMIN_URL}/admin/${path}`, {
    method,
    headers: { ...bearer(PICO_TOKEN), "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });
  const text = await response.text();
  assert.ok(response.ok, `${method} ${path}: ${response.status} ${text}`);
  return text && JSON.parse(text);
}

/** A token that can create, write and read the streams that match, and nothing else. */
function issue(matcher) {
  const ops = ["create", "append", "close", "read"];
  const scope = { streams: [matcher], ops, audiences: ["pico", "durable_streams"] };
  return admin("POST", "tokens", { id: `tests/${randomUUID()}`, scope });
}

/** Creates a stream with that token, or with one for it alone, and moves it to node 2. */
async function remoteStream({ name = `/tests/${randomUUID()}`, token, ...options } = {}) {
  token ??= (await issue({ exact: name })).token;
  const [url, headers] = [baseUrl + name, bearer(token)];
  const handle = await DurableStream.create({
    url,
    headers,
    contentType: "text/plain",
    ...options,
  });
  await admin("POST", "transfers", { topic: name, toNode: 2 });
  await eventually(async () => {
    const found = await admin("GET", `topics/${encodeURIComponent(name)}/partitions/0`);
    assert.deepEqual([found.ownerNodeId, found.pendingTransfer, found.current], [2, null, true]);
  });
  return { name, url, token, headers, handle };
}

const textOf = async (handle, offset) => (await handle.stream({ offset, live: false })).text();

for (const version of ["1.1", "2"]) {
  describe(`curl over HTTP/${version}`, () => {
    async function curl(url, token, ...flags) {
      const common = ["-q", "-sS", `--http${version}`, "--cacert", CA_FILE, "-w", "\n%{json}"];
      if (token) common.push("-H", `Authorization: Bearer ${token}`);
      const lines = (await run("curl", [...common, ...flags, url])).split("\n");
      const facts = JSON.parse(lines.pop());
      assert.equal(facts.http_version, version);
      return { ...facts, status: facts.response_code, body: lines.join("\n") };
    }
    const post = (text) => ["-H", "Content-Type: text/plain", "--data-binary", text];

    test(`appends and reads through the ${ROUTING}, in both protocols`, bounded, async () => {
      const { name, url, token } = await remoteStream();
      const follow = ROUTING === "redirect" ? ["--location-trusted"] : [];
      const replies = [
        await curl(url, token, ...follow, ...post("Hello")),
        await curl(PICO_URL + name, token, ...follow, ...post(" world")),
        await curl(url, token, ...follow),
        await curl(PICO_URL + name, token, ...follow),
      ];
      assert.deepEqual(
        replies.map((reply) => [reply.status, reply.num_redirects]),
        [204, 200, 200, 200].map((status) => [status, follow.length]),
      );
      assert.equal(replies[2].body, "Hello world");
      assert.match(replies[3].body, /Hello.* world/s);
    });

    if (ROUTING === "redirect") {
      test("is sent to the owner, which wants the token too", bounded, async () => {
        const { name, url, token } = await remoteStream();
        const { advertisedAddress } = await admin("GET", "nodes/2");
        const reply = await curl(`${url}?offset=-1`, token);
        assert.equal(reply.status, 307);
        assert.equal(reply.redirect_url, `${advertisedAddress}/_ds${name}?offset=-1`);
        assert.equal((await curl(reply.redirect_url)).status, 401);
      });
    }

    test("is refused at once without the right token", bounded, async () => {
      const { url, token, handle } = await remoteStream({ body: "kept" });
      const wrong = `${token.split(".")[0]}.${"A".repeat(43)}`;
      const foreign = (await issue({ exact: "/tests/other" })).token;
      for (const [sent, status] of [
        [undefined, 401],
        [wrong, 401],
        [foreign, 403],
      ]) {
        assert.equal((await curl(url, sent)).status, status);
        assert.equal((await curl(url, sent, ...post("refused"))).status, status);
      }
      assert.equal(await textOf(handle), "kept");
    });
  });
}

// `fetch` would drop its Authorization on a redirect, so node 1 passes these on under either routing.
describe("the TypeScript client", () => {
  test("creates, appends and catches up", bounded, async () => {
    const { url, headers, handle } = await remoteStream({ body: "Hello" });
    await DurableStream.create({ url, headers, contentType: "text/plain" });
    const { offset } = await handle.head();
    await handle.append(" world");
    assert.equal(await textOf(handle), "Hello world");
    assert.equal(await textOf(handle, offset), " world");
  });

  for (const live of ["long-poll", "sse"]) {
    for (const place of ["a header", "the query"]) {
      test(`follows by ${live}, with a token in ${place}`, bounded, async (t) => {
        const { name, url, token, headers, handle } = await remoteStream({ body: "one" });
        const params = { token: await sign(token, { stream: name }) };
        const modes = new Set();
        const response = await stream({
          url,
          live,
          ...(place === "a header" ? { headers } : { params }),
          signal: t.signal,
          fetch: (url, init) => {
            modes.add(new URL(url).searchParams.get("live"));
            return fetch(url, init);
          },
        });
        let received = "";
        const reading = (async () => {
          for await (const piece of response.textStream()) received += piece;
        })();
        await eventually(() => assert.equal(received, "one"));
        await handle.append(" two");
        await eventually(() => assert.equal(received, "one two"));
        await handle.close({ body: " three" });
        await reading;
        assert.equal(received, "one two three");
        assert.deepEqual(modes, new Set([null, live]));
      });
    }
  }

  test("stores a producer's batches once and in order", bounded, async () => {
    const { headers, handle } = await remoteStream({ contentType: "application/json" });
    const errors = [];
    const producer = new IdempotentProducer(handle, "writer", {
      headers,
      maxBatchBytes: 8,
      onError: (error) => errors.push(error),
      fetch: async (...request) => {
        await (await fetch(...request)).arrayBuffer();
        return fetch(...request);
      },
    });
    const numbers = Array.from({ length: 50 }, (_, i) => i);
    for (const number of numbers) producer.append(String(number));
    await producer.close();
    assert.deepEqual(errors, []);
    assert.deepEqual(await (await handle.stream({ live: false })).json(), numbers);
  });

  test("reports a missing token and one out of scope", bounded, async () => {
    const { url, headers, handle } = await remoteStream();
    await assert.rejects(stream({ url }), { status: 401 });
    await assert.rejects(stream({ url: `${url}-other`, headers }), { status: 403 });
    await assert.rejects(handle.delete(), { status: 403 });
  });
});

// By default it follows no redirect, and when httpx is told to, it drops the Authorization header.
// So what gets through a redirect is a signed token in the query.
test(`the Python client writes and follows through the ${ROUTING}`, bounded, async () => {
  const { name, url, token, handle } = await remoteStream();
  const signed = await sign(token, { stream: name }, { ops: ["create", "append", "read"] });
  await run(PYTHON, ["python_secure.py", url, "header"], { STREAM_TOKEN: token });
  await run(PYTHON, ["python_secure.py", url, "query"], { STREAM_TOKEN: signed });
  assert.equal(await textOf(handle), "Hello wörld by long-poll by sse".repeat(2));
});

const examples = {
  "sign.mjs": {
    command: [process.execPath, signScript],
    signPrefix: (parent, prefix) => sign(parent, { prefix }),
  },
  "sign.py": {
    command: [PYTHON, `${EXAMPLES}/sign.py`],
    signPrefix(parent, prefix) {
      const code = "import sys, sign; print(sign.sign(sys.argv[1], prefix=sys.argv[2]), end='')";
      return run(PYTHON, ["-B", "-c", code, parent, prefix], { PYTHONPATH: EXAMPLES });
    },
  },
};

for (const [example, { command, signPrefix }] of Object.entries(examples)) {
  describe(`a token from ${example}`, () => {
    /** Two streams that one parent covers, so that only the claims can tell them apart. */
    async function chats() {
      const prefix = `/tests/${randomUUID()}/`;
      const { id, token } = await issue({ prefix });
      const jo = await remoteStream({ name: `${prefix}jo`, token, body: "Jo's" });
      const al = await remoteStream({ name: `${prefix}al`, token, body: "Al's" });
      return { id, prefix, parent: token, jo, al };
    }
    const [program, script] = command;
    const signed = async (parent, ...args) =>
      (await run(program, [script, ...args], { PICO_TOKEN: parent })).trim();
    const handleOf = ({ url }, token) =>
      new DurableStream({ url, headers: bearer(token), contentType: "text/plain" });

    test("reads its stream and no other, until its parent is revoked", bounded, async () => {
      const { id, parent, jo, al } = await chats();
      const token = await signed(parent, jo.name);
      assert.equal(await textOf(handleOf(jo, token)), "Jo's");
      await assert.rejects(textOf(handleOf(al, token)), { status: 403 });
      await assert.rejects(handleOf(jo, token).append("refused"), { status: 403 });

      await jo.handle.close();
      const events = ({ url }, token) => fetch(`${url}?offset=-1&live=sse&token=${token}`);
      const response = await events(jo, token);
      assert.equal(response.redirected, ROUTING === "redirect");
      assert.match(await response.text(), /^event: data\ndata: ?Jo's$/m);
      assert.equal((await events(al, token)).status, 403);
      assert.equal((await events(jo, parent)).status, 401);

      await admin("DELETE", `tokens/${id}`);
      await eventually(() => assert.rejects(textOf(handleOf(jo, token)), { status: 401 }));
    });

    test("can name other operations, or a prefix", bounded, async () => {
      const { prefix, parent, jo, al } = await chats();
      const writer = handleOf(jo, await signed(parent, jo.name, "append"));
      await writer.append(" own");
      await assert.rejects(textOf(writer), { status: 403 });
      const token = await signPrefix(parent, `${prefix}j`);
      assert.equal(await textOf(handleOf(jo, token)), "Jo's own");
      await assert.rejects(textOf(handleOf(al, token)), { status: 403 });
    });
  });
}
