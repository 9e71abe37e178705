import type { Codec } from "./codec.js";
import { hasCode, numberIn, PicoError } from "./error.js";
import { type LiveOptions, liveEvents } from "./events.js";
import { Producer, type ProducerOptions } from "./producer.js";
import {
  BATCH_TYPE,
  BatchWriter,
  encodeBody,
  fromJson,
  type NewRecord,
  type RecordOptions,
  readBatch,
  type StoredRecord,
} from "./record.js";
import {
  type Attributes,
  type CreateOptions,
  checkOptions,
  type Lifetime,
  pathOf,
  positive,
  settingHeaders,
  withSlash,
} from "./settings.js";
import type { Call, CallOptions, Fields, Transport } from "./transport.js";

/** A `seq`, the oldest record kept, the end, the latest snapshot, or the first record of a time. */
export type Position = number | "earliest" | "now" | "snapshot" | Date;

export interface StreamInfo {
  /** A name that is deleted and created again has another id. */
  streamId: string;
  contentType: string;
  partitions: number;
  closed: boolean;
  /** The oldest `seq` kept. Like `nextSeq`, it is that of partition 0 unless another was chosen. */
  startSeq: number;
  nextSeq: number;
}

export interface AppendOptions extends CallOptions {
  /** Appends only if the stream ends here, and otherwise fails with `match_failed`. */
  matchSeq?: number;
  /** Creates the stream if it is missing. */
  create?: boolean | CreateOptions;
  /** Closes the stream after these records. */
  close?: boolean;
  /** Marks the first record as a snapshot. */
  snapshot?: boolean;
}

export interface Appended {
  /** The `seq` of the first record. */
  startSeq: number;
  nextSeq: number;
  /** Set where it was not given: if a key chose it, and in an atomic append. */
  partition?: number;
}

export interface ReadOptions extends CallOptions {
  /** `"earliest"` by default. */
  from?: Position;
  /** Fails with `stream_replaced` if the name now belongs to another stream. */
  streamId?: string;
}

export interface LastOptions extends CallOptions {
  /** Keeps to the records below this `seq`. */
  before?: number;
  streamId?: string;
}

export interface Page<T> {
  records: StoredRecord<T>[];
  streamId: string;
  /** Where the next read begins. `seq` can have gaps, so use this and do not count records. */
  nextSeq: number;
  /** Whether the page reaches the end. */
  upToDate: boolean;
  /** Whether it reaches the end of a closed stream. */
  closed: boolean;
}

export interface LastPage<T> extends Page<T> {
  /** The `before` of the previous page. It is absent at the stream's start. */
  prevSeq?: number;
}

export interface ForkOptions extends Lifetime, CallOptions {
  /** The fork inherits the records below this `seq`; by default, all. */
  at?: number;
  attributes?: Attributes;
}

const PAGE_BYTES = 1 << 20;

const positionQuery = (from: Position = "earliest"): Fields =>
  from instanceof Date ? { timestamp: from.getTime() } : { seq: from === "earliest" ? -1 : from };

function required(headers: Headers, name: string): string {
  const value = headers.get(name);
  if (value === null) throw new PicoError("unexpected_answer", `the answer has no ${name}`);
  return value;
}

const nextSeqIn = (headers: Headers) => Number(required(headers, "pico-next-seq"));

/** A stream of values of type `T`, which need not exist yet. Made by `Pico.stream`. */
export class Stream<T> {
  readonly name: string;
  readonly codec: Codec<T>;
  /** The partition that was chosen with `withPartition`. */
  readonly partition?: number;
  #transport: Transport;
  #path: string;

  /** @internal */
  constructor(transport: Transport, name: string, codec: Codec<T>, partition?: number) {
    this.name = withSlash(name);
    this.codec = codec;
    this.partition = partition;
    this.#transport = transport;
    this.#path = pathOf(this.name);
  }

  /** The same stream, with appends, reads and trims going to one of its partitions. */
  withPartition(partition: number): Stream<T> {
    return new Stream(this.#transport, this.name, this.codec, partition);
  }

  /** Returns false if it exists with these settings, and fails with `conflict` if with others. */
  async create(options: CreateOptions & CallOptions = {}): Promise<boolean> {
    const type = options.contentType ?? this.codec.contentType;
    const headers = { ...settingHeaders(options), "content-type": type };
    const call = { method: "PUT", path: this.#path, headers, signal: options.signal };
    return (await this.#transport.send(call)).status === 201;
  }

  /** Returns null if there is no such stream. */
  async info({ signal }: CallOptions = {}): Promise<StreamInfo | null> {
    try {
      const { headers } = await this.#send("HEAD", {
        query: { partition: this.partition ?? 0 },
        signal,
      });
      return {
        streamId: required(headers, "pico-stream-id"),
        contentType: required(headers, "content-type"),
        partitions: numberIn(headers, "pico-partitions") ?? 1,
        closed: headers.has("pico-closed"),
        startSeq: Number(required(headers, "pico-start-seq")),
        nextSeq: nextSeqIn(headers),
      };
    } catch (error) {
      if (hasCode(error, "not_found", "gone")) return null;
      throw error;
    }
  }

  /** Appends one record, and resolves once it is durable. */
  append(body: T | null, options: RecordOptions & AppendOptions = {}): Promise<Appended> {
    return this.appendBatch([{ body, key: options.key, headers: options.headers }], options);
  }

  /** Appends all of the records or none. */
  async appendBatch(
    records: Iterable<NewRecord<T>>,
    options: AppendOptions = {},
  ): Promise<Appended> {
    const batch = new BatchWriter();
    for (const record of records) batch.push(encodeBody(this.codec, record.body), record);
    return this.#append(batch, options);
  }

  /** A producer batches records, retries them, and stores each once and in order. */
  producer(options: ProducerOptions = {}): Producer<T> {
    return new Producer(this.codec, options, (...call) => this.#append(...call));
  }

  /** Reads one page, of at most `limit` records and about 1 MiB. */
  async read(options: ReadOptions & { limit?: number } = {}): Promise<Page<T>> {
    const { from, limit } = checkOptions(options);
    const count = limit === undefined ? limit : positive("limit", limit);
    return this.#page({ ...positionQuery(from), count, bytes: PAGE_BYTES }, options);
  }

  /** @internal */
  readBriefly(from: Position, retryForMs: number): Promise<Page<T>> {
    return this.#page(positionQuery(from), {}, retryForMs);
  }

  /** Reads the newest records, oldest first. */
  last(count: number, options: LastOptions = {}): Promise<LastPage<T>> {
    return this.#page({ last: count, before: options.before }, options);
  }

  /** Yields the records up to the stream's present end. */
  async *records(options: ReadOptions = {}): AsyncGenerator<StoredRecord<T>, void> {
    let { from, streamId, signal } = checkOptions(options);
    for (;;) {
      const page = await this.read({ from, streamId, signal });
      for (const record of page.records) {
        signal?.throwIfAborted();
        yield record;
      }
      if (page.upToDate) return;
      ({ nextSeq: from, streamId } = page);
    }
  }

  /**
   * Yields the records, and then new ones as they come, until the stream is closed. It resumes
   * after an outage of any length, and misses or repeats nothing.
   */
  async *follow(options: ReadOptions & LiveOptions = {}): AsyncGenerator<StoredRecord<T>, void> {
    let { from, streamId } = checkOptions(options);
    const resume = () => ({
      ...this.#call("GET", { query: { ...positionQuery(from), stream_id: streamId, live: "sse" } }),
      probe: this.#call("HEAD", {}),
    });
    for await (const { event, id, data, headers } of liveEvents(this.#transport, resume, options)) {
      streamId ??= required(headers, "pico-stream-id");
      if (id) from = Number(id);
      if (event === "control" && data && JSON.parse(data).closed) return;
      if (event !== "data" || !data) continue;
      for (const record of JSON.parse(data)) {
        options.signal?.throwIfAborted();
        yield fromJson(this.codec, record);
      }
    }
  }

  /** Makes a new stream that begins with this one's records, without copying them. */
  async fork(name: string, options: ForkOptions = {}): Promise<Stream<T>> {
    const fork = new Stream(this.#transport, name, this.codec);
    const headers = {
      ...settingHeaders(options),
      "pico-forked-from": this.#path,
      "pico-fork-seq": options.at,
    };
    await fork.#send("PUT", { headers, signal: options.signal });
    return fork;
  }

  /** Removes the records below a `seq`, and returns the oldest `seq` kept. */
  async trim(before: number, { signal }: CallOptions = {}): Promise<number> {
    const { headers } = await this.#send("POST", { headers: { "pico-trim-seq": before }, signal });
    return Number(required(headers, "pico-start-seq"));
  }

  /** Ends the stream for good. It stays readable. */
  async close({ signal }: CallOptions = {}): Promise<void> {
    await this.#send("POST", { headers: { "pico-closed": true }, signal });
  }

  /** Deletes all partitions. Returns false if there was no such stream. */
  async delete({ signal }: CallOptions = {}): Promise<boolean> {
    try {
      await this.#transport.send({ method: "DELETE", path: this.#path, signal });
      return true;
    } catch (error) {
      if (hasCode(error, "not_found", "gone")) return error.mayHaveHappened;
      throw error;
    }
  }

  async attributes({ signal }: CallOptions = {}): Promise<Attributes> {
    return (await this.#attributes({ method: "GET", signal })).attributes;
  }

  /**
   * Merges a patch into the attributes, where null removes a key, and returns them. A function
   * makes the patch from the present attributes, and is called again if those change meanwhile.
   */
  async updateAttributes(
    patch: Attributes | ((present: Attributes) => Attributes | Promise<Attributes>),
    { signal }: CallOptions = {},
  ): Promise<Attributes> {
    const merge = async (attributes: Attributes, headers?: Fields) => {
      const body = JSON.stringify({ attributes });
      return (await this.#attributes({ method: "PATCH", headers, body, signal })).attributes;
    };
    if (typeof patch !== "function") return merge(patch);
    for (;;) {
      const { attributes, etag } = await this.#attributes({ method: "GET", signal });
      const change = await patch(attributes);
      try {
        return await merge(change, { "if-match": etag });
      } catch (error) {
        if (!hasCode(error, "match_failed") || error.mayHaveHappened) throw error;
      }
    }
  }

  async #attributes(call: Omit<Call, "path">) {
    const answer = await this.#transport.send({ ...call, path: `/_streams${this.#path}` });
    const { attributes } = answer.json<{ attributes: Attributes }>();
    return { attributes, etag: required(answer.headers, "etag") };
  }

  async #append(
    batch: BatchWriter,
    options: AppendOptions,
    numbered?: Partial<Call>,
  ): Promise<Appended> {
    const create = options.create === true ? {} : options.create;
    const call = this.#call("POST", {
      ...numbered,
      signal: options.signal,
      body: batch.finish(),
      headers: {
        ...numbered?.headers,
        ...(create && {
          ...settingHeaders(create),
          "pico-create": true,
          "pico-content-type": create.contentType ?? this.codec.contentType,
        }),
        "content-type": BATCH_TYPE,
        "pico-match-seq": options.matchSeq,
        "pico-closed": options.close,
        "pico-snapshot": options.snapshot,
      },
    });
    const { headers } = await (numbered
      ? this.#transport.send(call)
      : this.#transport.append([this.name], call));
    const nextSeq = nextSeqIn(headers);
    const partition = numberIn(headers, "pico-partition");
    const appended = { startSeq: nextSeq - batch.count, nextSeq };
    return partition === undefined ? appended : { ...appended, partition };
  }

  async #page(
    query: Fields,
    { streamId, signal }: LastOptions,
    retryForMs?: number,
  ): Promise<LastPage<T>> {
    const { headers, body } = await this.#send("GET", {
      query: { ...query, stream_id: streamId, format: "binary" },
      retryForMs,
      signal,
    });
    return {
      streamId: required(headers, "pico-stream-id"),
      records: readBatch(this.codec, body),
      nextSeq: nextSeqIn(headers),
      prevSeq: numberIn(headers, "pico-prev-seq"),
      upToDate: headers.has("pico-up-to-date"),
      closed: headers.has("pico-closed"),
    };
  }

  #call(method: string, call: Partial<Call>): Call {
    const query = { partition: this.partition, ...call.query };
    return { ...call, method, path: this.#path, query };
  }

  #send(method: string, call: Partial<Call>) {
    return this.#transport.send(this.#call(method, call));
  }
}
