// Turns each request of the drivers' protocol into a call of the TypeScript SDK, in Node or in a page.
import { json, Pico, PicoError, signToken } from "../../sdk/typescript/dist/index.js";

const clients = new Map();

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const record = ({ seq, key, body }) => ({ seq, key, value: body });
const span = ({ startSeq, nextSeq }) => ({ start: startSeq, next: nextSeq });

/** Each takes the request, and then its client, its stream and a way to send events. */
const operations = {
  connect({ client, endpoints, token, tokens }) {
    const renew = () => (tokens.length > 1 ? tokens.shift() : tokens[0]);
    clients.set(client, new Pico(endpoints, { token: tokens ? renew : (token ?? undefined) }));
  },
  create: ({ attributes }, { stream }) => stream.create({ attributes }),
  async info(_, { stream }) {
    const info = await stream.info();
    return info && { ...span(info), closed: info.closed };
  },
  async append({ values, key, match }, { stream }) {
    const records = values.map((body) => ({ body, key }));
    return span(await stream.appendBatch(records, { matchSeq: match }));
  },
  async read({ from }, { stream }) {
    const { records, nextSeq } = await stream.read({ from });
    return { records: records.map(record), next: nextSeq };
  },
  async last({ count, before }, { stream }) {
    const { records, prevSeq } = await stream.last(count, { before });
    return { records: records.map(record), prev: prevSeq };
  },
  attributes: (_, { stream }) => stream.attributes(),
  merge: ({ attributes }, { stream }) => stream.updateAttributes(attributes),
  async list({ prefix, recent }, { pico }) {
    const streams = [];
    for await (const item of pico.list({ prefix, order: recent ? "recent" : "name" })) {
      streams.push(item);
    }
    return streams;
  },
  fork: ({ stream, source, at }, { pico }) => pico.stream(source, json()).fork(stream, { at }),
  trim: ({ before }, { stream }) => stream.trim(before),
  close: (_, { stream }) => stream.close(),
  delete: (_, { stream }) => stream.delete(),
  async atomic({ parts }, { pico }) {
    const appended = await pico.appendAll(
      parts.map(({ stream, values, match }) => ({
        stream: pico.stream(stream, json()),
        records: values.map((body) => ({ body })),
        matchSeq: match ?? undefined,
      })),
    );
    return appended.map(span);
  },
  sign: ({ token, stream, ops, seconds }) =>
    signToken(token, { stream, ops, lifetimeSec: seconds }),
  async produce({ from, count, pause_ms }, { stream }) {
    const producer = stream.producer();
    for (let sent = 1; sent <= count; sent++) {
      await producer.send({ n: from + sent - 1 });
      if (pause_ms && sent % 10 === 0) await sleep(pause_ms);
    }
    await producer.flush();
  },
  async follow({ from }, { stream, emit }) {
    for await (const each of stream.follow({ from })) emit(record(each));
  },
  async watch({ streams, prefix }, { pico, emit }) {
    for await (const { stream, records } of pico.watch({ streams, prefix, codec: json() })) {
      for (const each of records) emit({ stream, ...record(each) });
    }
  },
  async work(request, { pico, emit }) {
    const queue = pico.subscription(request.subscription, json());
    await queue.create({
      pattern: request.pattern,
      from: "earliest",
      leaseTtlMs: request.lease_ms,
      retryDelayMs: request.retry_delay_ms,
      deadLetter: { stream: request.dead_letter_stream, maxAttempts: request.max_attempts },
    });
    await queue.work(async ({ stream, seq, body, attempt }) => {
      emit({ stream, seq, value: body, attempt });
      if (body.sleep_ms) await sleep(body.sleep_ms);
      if (typeof body.fail === "string") throw new Error(body.fail);
    });
  },
};

export async function perform(line, print) {
  const fields = Object.entries(JSON.parse(line)).filter(([, value]) => value !== null);
  const request = Object.fromEntries(fields);
  const say = (fields) => print(JSON.stringify({ id: request.id, ...fields }));
  try {
    const pico = clients.get(request.client);
    const stream = request.stream && pico?.stream(request.stream, json());
    const emit = (event) => say({ event });
    say({ ok: (await operations[request.op](request, { pico, stream, emit })) ?? null });
  } catch (error) {
    if (!(error instanceof PicoError)) return say({ crash: `${error.stack ?? error}` });
    const { code, status, mayHaveHappened, message } = error;
    say({ error: { code: status && code, status, uncertain: mayHaveHappened, message } });
  }
}
