// The loop of a worker: it claims a wake, hands out its records, and reports how each has gone.
import { bytes, type Codec, randomId } from "./codec.js";
import { hasCode, isRetryable, messageOf } from "./error.js";
import { backOffMs, sleep } from "./pause.js";
import { fromJson, type StoredRecord } from "./record.js";
import { Stream } from "./stream.js";
import type { Transport } from "./transport.js";
import { toOffset, toSeq, type Wake, type WakeEntry } from "./wake.js";

export interface Job<T> extends StoredRecord<T> {
  stream: string;
  partition: number;
  /** 1, unless the record has failed before. */
  attempt: number;
  /** Aborts if the lease turns out to be lost, so that another worker may have the record. */
  signal: AbortSignal;
}

export interface WorkOptions {
  /** How many partitions are worked on at once, if the subscription is shared. 1 by default. */
  concurrency?: number;
  /** Stops the worker. */
  signal?: AbortSignal;
  /** Told of faults that the worker will retry, and of what `handle` throws, which is else logged. */
  onError?: (error: unknown) => void;
}

/** A worker claims more streams while it ends wakes within this time, and else one at a time. */
const QUICK_WAKE_MS = 100;
/** After this, it begins no further record of a wake, so that a busy stream goes to the back. */
const MAX_WAKE_MS = 1000;
const MAX_STREAMS = 64;
/** How long a stream that cannot be read is tried, and then how long it waits for its next turn. */
const READ_PATIENCE_MS = 1000;

/** What an entry of `acks` says about its partition. */
type Outcome = { offset?: string; error?: string; delay_ms?: number };

export class Worker<T> {
  /** Aborted by the caller's signal, or by a fault that ends every loop. */
  #stop = new AbortController();

  constructor(
    private transport: Transport,
    private path: string,
    private codec: Codec<T>,
    private handle: (job: Job<T>) => unknown,
    private options: WorkOptions,
  ) {}

  async run(): Promise<void> {
    const { concurrency = 1, signal } = this.options;
    if (!Number.isInteger(concurrency) || concurrency < 1) {
      throw new RangeError(`concurrency must be a whole number above 0, not ${concurrency}`);
    }
    if (signal?.aborted) return;
    const stop = () => this.#stop.abort();
    signal?.addEventListener("abort", stop);
    const loops = Array.from({ length: concurrency }, () => this.#loop().finally(stop));
    const ends = await Promise.allSettled(loops);
    signal?.removeEventListener("abort", stop);
    for (const end of ends) if (end.status === "rejected") throw end.reason;
  }

  async #loop(): Promise<void> {
    const worker = randomId();
    // Each loop has a signal of its own, since Node warns of many listeners on one.
    const signal = AbortSignal.any([this.#stop.signal]);
    let maxStreams = 1;
    while (!signal.aborted) {
      const wake = await this.#claim(worker, maxStreams, signal);
      if (!wake) continue;
      const began = performance.now();
      await this.#hold(wake);
      const wasQuick = performance.now() - began < QUICK_WAKE_MS;
      maxStreams = wasQuick ? Math.min(2 * maxStreams, MAX_STREAMS) : 1;
    }
  }

  async #claim(worker: string, maxStreams: number, signal: AbortSignal): Promise<Wake | undefined> {
    const waitMs = Math.ceil(Math.min(this.transport.timeoutMs / 2, 20_000));
    try {
      const answer = await this.transport.send({
        method: "POST",
        path: `${this.path}/claim`,
        body: JSON.stringify({ worker, wait_ms: waitMs, max_streams: maxStreams, records: true }),
        reads: true,
        waitMs,
        retryForMs: Infinity,
        onRetry: this.options.onError,
        signal,
      });
      return answer.json<Wake>();
    } catch (error) {
      if (signal.aborted) return;
      if (!hasCode(error, "no_pending_work", "already_claimed")) throw error;
      await sleep(backOffMs(0));
    }
  }

  /** Works through a wake while renewing its lease, and then ends it. */
  async #hold(wake: Wake): Promise<void> {
    const { wake_id, generation, token, lease_ttl_ms } = wake;
    const [lease, renewal] = [new AbortController(), new AbortController()];
    const report = async (fields: object, signal?: AbortSignal) => {
      const body = JSON.stringify({ wake_id, generation, ...fields });
      const call = { method: "POST", path: `${this.path}/ack`, body, token, signal };
      try {
        await this.transport.send({ ...call, retryForMs: lease_ttl_ms });
      } catch (error) {
        if (signal?.aborted) return;
        if (!isRetryable(error)) lease.abort(error);
        this.options.onError?.(error);
      }
    };
    const renew = async () => {
      while (!lease.signal.aborted) {
        await sleep(lease_ttl_ms / 3, renewal.signal);
        await report({}, renewal.signal);
      }
    };
    const renewing = renew().catch(() => {});

    // Within this time the lease holds, even if it could not be renewed.
    const until = performance.now() + Math.min(MAX_WAKE_MS, lease_ttl_ms / 3);
    let hasBegun = false;
    const isOver = () =>
      this.#stop.signal.aborted || lease.signal.aborted || (hasBegun && performance.now() > until);
    const mayBegin = () => {
      if (isOver()) return false;
      hasBegun = true;
      return true;
    };
    const acks = [];
    try {
      for (const entry of wake.streams) {
        if (isOver()) break;
        const outcome = await this.#workThrough(entry, mayBegin, lease.signal);
        acks.push({ stream: entry.path, partition: entry.partition, ...outcome });
      }
    } finally {
      renewal.abort();
      await renewing;
      // With `delay_ms`, the streams that were not reached are handed back, and have not failed.
      if (!lease.signal.aborted) await report({ done: true, delay_ms: 0, acks });
    }
  }

  async #workThrough(
    entry: WakeEntry,
    mayBegin: () => boolean,
    signal: AbortSignal,
  ): Promise<Outcome> {
    const { path, partition = 0, attempt = 1 } = entry;
    let page: { records: StoredRecord<Uint8Array>[]; nextSeq: number };
    try {
      page = await this.#read(entry);
    } catch (error) {
      if (!isRetryable(error)) throw error;
      this.options.onError?.(error);
      return { delay_ms: READ_PATIENCE_MS };
    }
    // A record that has failed is offered alone.
    const end = attempt > 1 ? Math.min(page.nextSeq, toSeq(entry.tail_offset)) : page.nextSeq;
    for (const record of page.records) {
      if (record.seq >= end) break;
      const offset = toOffset(record.seq);
      if (!mayBegin()) return { offset };
      try {
        // Decoded here, so that a malformed body is a failure of its record and not of the worker.
        const body = record.body && this.codec.decode(record.body);
        await this.handle({ ...record, body, stream: `/${path}`, partition, attempt, signal });
      } catch (error) {
        if (this.options.onError) this.options.onError(error);
        else console.error(`record ${record.seq} of /${path} has failed:`, error);
        return { offset, error: messageOf(error).slice(0, 1024).toWellFormed() || "failed" };
      }
    }
    return { offset: toOffset(end) };
  }

  async #read(entry: WakeEntry) {
    if (entry.records && entry.next_offset) {
      const records = entry.records.map((record) => fromJson(bytes, record));
      return { records, nextSeq: toSeq(entry.next_offset) };
    }
    const stream = new Stream(this.transport, `/${entry.path}`, bytes, entry.partition);
    const read = (from: number | "earliest") => stream.readBriefly(from, READ_PATIENCE_MS);
    try {
      return await read(toSeq(entry.acked_offset)).catch((error) => {
        // The cursor's record was trimmed, or a shorter stream has taken the name.
        if (hasCode(error, "offset_gone", "bad_request")) return read("earliest");
        throw error;
      });
    } catch (error) {
      if (!hasCode(error, "not_found", "gone")) throw error;
      return { records: [], nextSeq: toSeq(entry.tail_offset) };
    }
  }
}
