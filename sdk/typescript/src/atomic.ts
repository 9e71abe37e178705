// Appends to several streams, all or nothing.
import { type NewRecord, toJson } from "./record.js";
import { type CreateOptions, jsonBody } from "./settings.js";
import type { Appended, Stream } from "./stream.js";
import type { CallOptions, Transport } from "./transport.js";

export interface AtomicPart<T> {
  stream: Stream<T>;
  records: NewRecord<NoInfer<T>>[];
  /** Nothing is appended to any stream unless this one ends here. */
  matchSeq?: number;
  create?: boolean | Omit<CreateOptions, "attributes">;
  close?: boolean;
}

function partToJson<T>({ stream, records, matchSeq, create, close }: AtomicPart<T>): object {
  const settings = create === true ? {} : create || undefined;
  return {
    stream: stream.name,
    partition: stream.partition,
    records: records.map((record) => toJson(stream.codec, record)),
    match_seq: matchSeq,
    close,
    create: settings && {
      content_type: settings.contentType ?? stream.codec.contentType,
      partitions: settings.partitions,
      ttl: settings.ttlSec,
      expires_at: settings.expiresAt?.toISOString(),
      retention_ms: settings.retentionMs,
      retention_bytes: settings.retentionBytes,
      compact: settings.compact,
    },
  };
}

export async function appendAll(
  transport: Transport,
  parts: AtomicPart<unknown>[],
  { signal }: CallOptions,
): Promise<Appended[]> {
  const streams = parts.map((part) => part.stream.name);
  const answer = await transport.append(streams, {
    method: "POST",
    path: "/_append",
    body: jsonBody({ appends: parts.map(partToJson) }),
    signal,
  });
  return answer
    .json<{ appends: { start_seq: number; next_seq: number; partition: number }[] }>()
    .appends.map(({ start_seq, next_seq, partition }) => ({
      startSeq: start_seq,
      nextSeq: next_seq,
      partition,
    }));
}
