// Serves the page and writes the conversations. The page reads them from the node, not from here.
import { randomUUID } from "node:crypto";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { parseArgs } from "node:util";
import { generate } from "./model.mjs";
import { create, fork, HttpError, producer, read } from "./streams.mjs";

const USAGE = `Usage: node server.mjs [--ds-url URL] [--port PORT]
  --ds-url  the node's Durable Streams URL (DS_URL; default http://127.0.0.1:4437/_ds)
  --port    the page's port, or 0 for a free one (CHAT_PORT; default 8080)`;
const MAX_BODY_BYTES = 64 * 1024;
const FILES = new Map([
  ["/", { name: "index.html", type: "text/html" }],
  ["/app.js", { name: "app.js", type: "text/javascript" }],
  ["/style.css", { name: "style.css", type: "text/css" }],
]);

const { streams, port } = readOptions();

/**
 * The turn in progress in each conversation.
 * @type {Map<string, Promise<unknown>>}
 */
const turns = new Map();

/**
 * Adds a prompt to a conversation, or starts one with it, and has the model answer.
 * @param {Record<string, unknown>} body
 */
async function ask({ conversation, text }) {
  if (typeof text !== "string" || !text.trim()) throw new HttpError(400, "The prompt is empty.");
  const id = conversation == null ? randomUUID() : checkId(conversation);
  if (conversation == null) await create(streams + id);

  while (turns.has(id)) await turns.get(id);
  const prompted = producer(streams + id)({ type: "prompt", text });
  takeTurn(id, () => prompted.then(() => answer(id)));
  await prompted;
  return id;
}

/**
 * Forks a conversation just before one of its answers, and has the model answer in the fork.
 * @param {Record<string, unknown>} body
 */
async function retry({ conversation, offset }) {
  const source = checkId(conversation);
  const { events } = await read(streams + source);
  if (!events.some((event) => event.type === "answer" && event.offset === offset)) {
    throw new HttpError(400, "No answer begins at that offset.");
  }
  const id = randomUUID();
  await fork(streams + id, streams + source, String(offset));
  takeTurn(id, () => answer(id, source));
  return id;
}

/**
 * Streams one answer into a conversation.
 * @param {string} id
 * @param {string} [retryOf] The conversation that this one was just forked from.
 */
async function answer(id, retryOf) {
  const { events, offset } = await read(streams + id);
  const append = producer(streams + id);
  await append({ type: "answer", offset, retryOf });
  for await (const text of generate(events)) await append({ type: "token", text });
  await append({ type: "done" });
}

/**
 * Runs `work` in the background, whether or not a page is still watching.
 * @param {string} id
 * @param {() => Promise<void>} work
 */
function takeTurn(id, work) {
  const turn = work()
    .catch((error) => console.error(`Conversation ${id}: ${error.message}`))
    .finally(() => turns.delete(id));
  turns.set(id, turn);
}

/** @param {unknown} id */
function checkId(id) {
  if (typeof id === "string" && /^[0-9a-f-]{36}$/.test(id)) return id;
  throw new HttpError(400, "That is not a conversation's id.");
}

/**
 * @param {import("node:http").IncomingMessage} request
 * @returns {Promise<Record<string, unknown>>}
 */
async function readBody(request) {
  // Other sites cannot send this type without a CORS preflight, which this server never grants.
  if (!request.headers["content-type"]?.startsWith("application/json")) {
    throw new HttpError(415, "Send application/json.");
  }
  if (!(Number(request.headers["content-length"]) <= MAX_BODY_BYTES)) {
    throw new HttpError(413, `Send at most ${MAX_BODY_BYTES} bytes, with a Content-Length.`);
  }
  const body = await json(request).catch(() => null);
  if (!body || typeof body !== "object") throw new HttpError(400, "Send a JSON object.");
  return { ...body };
}

/**
 * @param {import("node:http").IncomingMessage} request
 * @returns {Promise<{ type: string, body: string | Buffer }>}
 */
async function route(request) {
  if (!/^(127\.0\.0\.1|localhost)(:\d+)?$/.test(request.headers.host ?? "")) {
    throw new HttpError(403, "Open this page at 127.0.0.1 or localhost.");
  }
  const [path] = (request.url ?? "").split("?");
  const file = FILES.get(path);
  if (request.method === "GET" && file) {
    const body = await readFile(new URL(`public/${file.name}`, import.meta.url));
    return { type: file.type, body };
  }
  switch (`${request.method} ${path}`) {
    case "GET /streams":
      return { type: "text/plain", body: streams };
    case "POST /ask":
      return { type: "text/plain", body: await ask(await readBody(request)) };
    case "POST /retry":
      return { type: "text/plain", body: await retry(await readBody(request)) };
    default:
      throw new HttpError(404, "Not found.");
  }
}

function readOptions() {
  try {
    const { values } = parseArgs({
      options: {
        "ds-url": { type: "string", default: process.env.DS_URL ?? "http://127.0.0.1:4437/_ds" },
        port: { type: "string", default: process.env.CHAT_PORT ?? "8080" },
        help: { type: "boolean", short: "h" },
      },
    });
    const { "ds-url": url, port, help } = values;
    if (help) {
      console.log(USAGE);
      process.exit(0);
    }
    if (!/^https?:\/\/[^?#]+$/.test(url) || !URL.canParse(url)) {
      throw new Error(`--ds-url must be an http or https URL without a query, not "${url}".`);
    }
    if (!/^\d+$/.test(port) || Number(port) > 65535) {
      throw new Error(`--port must be a number from 0 to 65535, not "${port}".`);
    }
    return { streams: `${url.replace(/\/+$/, "")}/chat/`, port: Number(port) };
  } catch (error) {
    console.error(`${/** @type {Error} */ (error).message}\n\n${USAGE}`);
    process.exit(2);
  }
}

const server = createServer(async (request, response) => {
  const { type, body } = await route(request).catch((error) => {
    response.statusCode = error instanceof HttpError ? error.status : 500;
    return { type: "text/plain", body: error.message };
  });
  response.setHeader("Content-Type", `${type}; charset=utf-8`).end(body);
});
server.on("error", (error) => {
  console.error(`Cannot serve the page (${error.message}). Try another --port.`);
  process.exit(1);
});
server.listen(port, "127.0.0.1", () => {
  const address = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.log(`Open http://127.0.0.1:${address.port}/ (conversations are in ${streams})`);
});
