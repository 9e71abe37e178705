// Follows many streams on one connection.
import { bytes, type Codec } from "./codec.js";
import { refusal } from "./error.js";
import { type LiveOptions, liveEvents } from "./events.js";
import { fromJson, type JsonRecord, type StoredRecord } from "./record.js";
import { withSlash } from "./settings.js";
import type { Transport } from "./transport.js";
import { KEYS_CALL } from "./webhook.js";

export type WatchPosition = number | "earliest" | "now" | { seq: number; streamId: string };

export interface WatchOptions<T> extends LiveOptions {
  /** Streams by name, each with the position at which to begin. They need not exist yet. */
  streams?: Record<string, WatchPosition>;
  /** The other streams under this prefix: from now, or from their start if they are new. */
  prefix?: string;
  /** Resumes after the event that had it. `streams` and `prefix` must be as they were. */
  cursor?: string;
  /** `bytes` by default. */
  codec?: Codec<T>;
}

/** The next records of one partition, or the news that its stream was closed or deleted. */
export interface WatchEvent<T> {
  stream: string;
  records: StoredRecord<T>[];
  cursor: string;
  /** Like `partition` and `nextSeq`, it is absent if the stream was deleted. */
  streamId?: string;
  partition?: number;
  nextSeq?: number;
  upToDate: boolean;
  closed: boolean;
  /** Whether records before these may have been trimmed before the watch got to them. */
  trimmed: boolean;
  deleted: boolean;
}

function positionToJson(position: WatchPosition) {
  if (typeof position === "object") return { seq: position.seq, stream_id: position.streamId };
  return position === "earliest" ? -1 : position;
}

export async function* watch<T>(
  transport: Transport,
  options: WatchOptions<T>,
): AsyncGenerator<WatchEvent<T>, void> {
  let { prefix, cursor, codec = bytes as Codec<T> } = options;
  const streams =
    options.streams &&
    Object.fromEntries(
      Object.entries(options.streams).map(([name, at]) => [withSlash(name), positionToJson(at)]),
    );
  const resume = () => ({
    method: "POST",
    path: "/_watch",
    body: JSON.stringify({ streams, prefix, cursor }),
    reads: true,
    probe: KEYS_CALL,
  });
  for await (const { event, id, data, headers } of liveEvents(transport, resume, options)) {
    if (event === "error") throw Object.assign(refusal(400, headers, data ?? ""), { status: 200 });
    cursor = id ?? cursor;
    if (event !== "data" || !data || !cursor) continue;
    const page = JSON.parse(data);
    yield {
      stream: page.stream,
      records: page.records.map((record: JsonRecord) => fromJson(codec, record)),
      cursor,
      streamId: page.stream_id,
      partition: page.partition,
      nextSeq: page.next_seq,
      upToDate: !!page.up_to_date,
      closed: !!page.closed,
      trimmed: !!page.trimmed,
      deleted: !!page.deleted,
    };
  }
}
