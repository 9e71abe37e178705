// Batches records and pipelines the requests. They are numbered, so a retry stores nothing twice.
import { type Codec, randomId } from "./codec.js";
import { hasCode, PicoError } from "./error.js";
import { nextEpoch, tagHeaders } from "./numbering.js";
import { BatchWriter, encodeBody, type RecordOptions } from "./record.js";
import { type CreateOptions, positive } from "./settings.js";
import type { Appended, AppendOptions } from "./stream.js";
import type { Call } from "./transport.js";

export interface ProducerOptions {
  /** A producer fences those of its id that were made before it, by the clock. Random by default. */
  id?: string;
  /** Creates the stream if it is missing. */
  create?: boolean | CreateOptions;
  /** How long a batch that is not full waits for more. 5 by default. */
  lingerMs?: number;
  /** The size at which a batch is full. 256 KiB by default. */
  batchBytes?: number;
  /** How long a batch is retried; by default, as the client's calls are. It may be `Infinity`. */
  retryForMs?: number;
  /** Told of each batch that is durable, in order. */
  onAck?: (ack: Ack) => void;
  /** Ends the producer, and abandons what is not stored yet. */
  signal?: AbortSignal;
}

export interface Ack extends Appended {
  /** The number of records in the batch. */
  count: number;
}

type Append = (
  batch: BatchWriter,
  options: AppendOptions,
  call: Partial<Call>,
) => Promise<Appended>;

/** A node remembers the positions of so many requests, and so can tell them to a retry. */
const MAX_IN_FLIGHT = 5;
const GAP_CAUSES =
  "its keys lead to several partitions, the stream was made again, or it was idle for too long";
const READY = Promise.resolve();

/** Made by `Stream.producer`. After a failure, every call of it rejects with that error. */
export class Producer<T> {
  #codec: Codec<T>;
  #options: ProducerOptions;
  #append: Append;
  #id: string;
  #epoch = nextEpoch();
  #batchBytes: number;
  #open = new BatchWriter();
  #lingering?: ReturnType<typeof setTimeout>;
  /** Whether the open batch has lingered, and waits only for room in the pipeline. */
  #isDue = false;
  #seq = 0;
  #stored = 0;
  /** One promise for each batch that is not acknowledged yet, oldest first. None rejects. */
  #pending: Promise<void>[] = [];
  /** Aborted by the failure that ends the producer. */
  #ended = new AbortController();

  /** @internal */
  constructor(codec: Codec<T>, options: ProducerOptions, append: Append) {
    this.#codec = codec;
    this.#options = options;
    this.#append = append;
    this.#id = options.id ?? randomId();
    this.#batchBytes = positive("batchBytes", options.batchBytes ?? 256 << 10);
  }

  /** How many records are durable. After a failure, no later one is, unless `mayHaveHappened`. */
  get stored(): number {
    return this.#stored;
  }

  /** Queues a record. Await it: it resolves at once, unless the node is behind. */
  send(body: T | null, options?: RecordOptions): Promise<void> {
    try {
      this.#check();
      const encoded = encodeBody(this.#codec, body);
      // A large record goes alone, so that a refusal of it loses none that came before.
      if (encoded && encoded.length >= this.#batchBytes) this.#seal();
      this.#open.push(encoded, options);
    } catch (error) {
      return Promise.reject(error);
    }
    if (this.#open.size >= this.#batchBytes) this.#seal();
    else this.#lingering ??= setTimeout(this.#onLingered, this.#options.lingerMs ?? 5);
    return this.#pending.length > MAX_IN_FLIGHT ? this.#until(-1 - MAX_IN_FLIGHT) : READY;
  }

  /** Waits until every record that was sent is durable. */
  flush(): Promise<void> {
    this.#seal();
    return this.#until(-1);
  }

  async #until(index: number): Promise<void> {
    await this.#pending.at(index);
    this.#check();
  }

  #check(): void {
    this.#ended.signal.throwIfAborted();
    this.#options.signal?.throwIfAborted();
  }

  #onLingered = () => {
    this.#isDue = true;
    if (this.#pending.length < MAX_IN_FLIGHT) this.#seal();
  };

  #seal(): void {
    if (this.#open.count === 0) return;
    const batch = this.#open;
    this.#open = new BatchWriter(Math.min(batch.size, this.#batchBytes));
    clearTimeout(this.#lingering);
    this.#lingering = undefined;
    this.#isDue = false;

    const { signal } = this.#options;
    // A signal may outlive many producers, so only one that has work listens to it.
    if (this.#pending.length === 0) signal?.addEventListener("abort", this.#abort);
    if (signal?.aborted) this.#abort();
    const delivered = this.#deliver(batch, this.#seq++).catch(this.#fail);
    this.#pending.push(
      delivered.then(() => {
        this.#pending.shift();
        if (this.#pending.length === 0) signal?.removeEventListener("abort", this.#abort);
        if (this.#isDue) this.#onLingered();
      }),
    );
  }

  #fail = (error: unknown) => {
    if (hasCode(error, "sequence_gap") && !this.#ended.signal.aborted)
      error.message += `: ${GAP_CAUSES}`;
    this.#ended.abort(error);
  };

  #abort = () => this.#ended.abort(this.#options.signal?.reason);

  /** Settles only after the batch before it has, so the first failure is that of the oldest. */
  async #deliver(batch: BatchWriter, seq: number): Promise<void> {
    const [previous, room] = [this.#pending.at(-1), this.#pending.at(-MAX_IN_FLIGHT)];
    const { create, retryForMs, onAck } = this.#options;
    const { signal } = this.#ended;
    const headers = tagHeaders({ id: this.#id, epoch: this.#epoch, seq });
    const send = () =>
      this.#append(batch, { create: seq === 0 && create, signal }, { headers, retryForMs });

    await room;
    const isOldest = this.#seq - this.#pending.length === seq;
    let appended: Appended;
    try {
      appended = await send();
    } catch (early) {
      if (isOldest) throw early;
      // The refusal may only mean that this batch overtook one that is being retried.
      await previous;
      appended = await send().catch((error) => {
        if (error instanceof PicoError && early instanceof PicoError && !signal.aborted) {
          error.mayHaveHappened ||= early.mayHaveHappened;
        }
        throw error;
      });
    }
    await previous;
    signal.throwIfAborted();
    this.#stored += batch.count;
    onAck?.({ ...appended, count: batch.count });
  }
}
