// Records, and their two forms on the wire: the binary batch and JSON.
import { type Codec, decoder, encoder, fromBase64, toBase64, toBytes } from "./codec.js";
import { messageOf } from "./error.js";

/** A key or a header's value. It is read as a string, unless it is not UTF-8. */
export type Data = string | Uint8Array;

export interface RecordOptions {
  key?: Data;
  /** An object, a `Map`, or pairs if names repeat. */
  headers?: Record<string, Data | null> | Iterable<[string, Data | null]>;
}

export interface NewRecord<T> extends RecordOptions {
  /** Null is a tombstone. */
  body: T | null;
}

export interface StoredRecord<T> {
  seq: number;
  /** In Unix milliseconds. */
  timestamp: number;
  key?: Data;
  headers: [string, Data | null][];
  /** Null is a tombstone. */
  body: T | null;
}

export interface JsonRecord {
  seq: number;
  timestamp: number;
  key?: string | null;
  key_b64?: string;
  headers?: { name: string; value?: string | null; value_b64?: string }[];
  body?: string | null;
  body_b64?: string;
}

export const BATCH_TYPE = "application/vnd.picomq.batch";
const BATCH_HEAD_BYTES = 5;
const strictDecoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

const pairsOf = (headers: RecordOptions["headers"]): [string, Data | null][] =>
  !headers ? [] : Symbol.iterator in headers ? [...headers] : Object.entries(headers);

function checked(data: Data): Data {
  if (typeof data === "string" || data instanceof Uint8Array) return data;
  throw new TypeError("a key, a header or an encoded body must be a string or a Uint8Array");
}

export function encodeBody<T>(codec: Codec<T>, body: T | null): Data | null {
  if (body === undefined) throw new TypeError("a record needs a body, or null for a tombstone");
  return body === null ? null : checked(codec.encode(body));
}

/** Builds the binary batch of an append. */
export class BatchWriter {
  count = 0;
  size = BATCH_HEAD_BYTES;
  #buffer: Uint8Array<ArrayBuffer>;
  #view: DataView;

  constructor(expectedBytes = 0) {
    this.#buffer = new Uint8Array(expectedBytes + 1024);
    this.#view = new DataView(this.#buffer.buffer);
  }

  /** Adds the whole record, or throws and adds nothing. */
  push(body: Data | null, options?: RecordOptions): void {
    const start = this.size;
    try {
      const headers = pairsOf(options?.headers);
      this.#data(options?.key ?? null);
      this.#integer(headers.length);
      for (const [name, value] of headers) {
        this.#data(String(name));
        this.#data(value);
      }
      this.#data(body);
      this.count++;
    } catch (error) {
      this.size = start;
      throw error;
    }
  }

  finish() {
    this.#view.setUint8(0, 1);
    this.#view.setUint32(1, this.count);
    return this.#buffer.subarray(0, this.size);
  }

  #integer(value: number): void {
    this.#reserve(4);
    this.#view.setInt32(this.size, value);
    this.size += 4;
  }

  #data(data: Data | null): void {
    let length = -1;
    if (typeof data === "string") {
      // One UTF-16 unit takes at most three bytes.
      this.#reserve(4 + 3 * data.length);
      length = encoder.encodeInto(data, this.#buffer.subarray(this.size + 4)).written;
    } else if (data !== null) {
      length = checked(data).length;
      this.#reserve(4 + length);
      this.#buffer.set(data, this.size + 4);
    }
    this.#integer(length);
    this.size += Math.max(length, 0);
  }

  #reserve(more: number): void {
    if (this.size + more <= this.#buffer.length) return;
    const larger = new Uint8Array(Math.max(this.size + more, 2 * this.#buffer.length));
    larger.set(this.#buffer.subarray(0, this.size));
    this.#buffer = larger;
    this.#view = new DataView(larger.buffer);
  }
}

/** Reads the binary batch of a page. */
export function readBatch<T>(codec: Codec<T>, batch: Uint8Array): StoredRecord<T>[] {
  const view = new DataView(batch.buffer, batch.byteOffset, batch.length);
  let at = 1;
  function skip(length: number) {
    at += length;
    return at - length;
  }
  const integer = () => view.getInt32(skip(4));
  const long = () => Number(view.getBigInt64(skip(8)));
  function field() {
    const length = integer();
    return length < 0 ? null : batch.slice(skip(length), at);
  }
  function data() {
    const raw = field();
    try {
      return raw && strictDecoder.decode(raw);
    } catch {
      return raw;
    }
  }
  const header = (): [string, Data | null] => [decoder.decode(field() ?? undefined), data()];
  return Array.from({ length: integer() }, () => {
    const [seq, timestamp, key] = [long(), long(), data()];
    const headers = Array.from({ length: integer() }, header);
    return stored(codec, seq, timestamp, key, headers, field());
  });
}

export function fromJson<T>(codec: Codec<T>, record: JsonRecord): StoredRecord<T> {
  const data = (plain?: string | null, encoded?: string) =>
    encoded == null ? (plain ?? null) : fromBase64(encoded);
  return stored(
    codec,
    record.seq,
    record.timestamp,
    data(record.key, record.key_b64),
    record.headers?.map(({ name, value, value_b64 }) => [name, data(value, value_b64)]) ?? [],
    data(record.body, record.body_b64),
  );
}

export function toJson<T>(codec: Codec<T>, { key, headers, body }: NewRecord<T>): object {
  const field = (name: string, data: Data | null) =>
    data === null || typeof data === "string"
      ? { [name]: data }
      : { [`${name}_b64`]: toBase64(checked(data) as Uint8Array) };
  return {
    ...field("key", key ?? null),
    ...field("body", encodeBody(codec, body)),
    headers: pairsOf(headers).map(([name, value]) => ({ name, ...field("value", value) })),
  };
}

function stored<T>(
  codec: Codec<T>,
  seq: number,
  timestamp: number,
  key: Data | null,
  headers: [string, Data | null][],
  raw: Data | null,
): StoredRecord<T> {
  let body: T | null;
  try {
    body = raw === null ? null : codec.decode(toBytes(raw));
  } catch (cause) {
    throw new TypeError(`record ${seq} does not fit its codec: ${messageOf(cause)}`, { cause });
  }
  return key === null ? { seq, timestamp, headers, body } : { seq, timestamp, key, headers, body };
}
