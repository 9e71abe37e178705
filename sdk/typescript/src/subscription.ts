import type { Codec } from "./codec.js";
import { jsonBody } from "./settings.js";
import type { CallOptions, Transport } from "./transport.js";
import { type Job, Worker, type WorkOptions } from "./worker.js";

export type SubscriptionPosition = "earliest" | "now" | Date;

export interface SubscriptionOptions extends CallOptions {
  /** In a pattern, `*` stands for one segment of a name, and `**` for any number. */
  pattern?: string;
  streams?: string[];
  /** `"now"` by default. */
  from?: SubscriptionPosition;
  /** Lets many workers hold streams at once. True by default. */
  shared?: boolean;
  /** How long a worker may be silent before its streams go to another. 30,000 by default. */
  leaseTtlMs?: number;
  /** The wait after a record's first failure. It doubles with each. 1,000 by default. */
  retryDelayMs?: number;
  /** After so many failures of a record by itself, it is moved to `stream`. */
  deadLetter?: { stream: string; maxAttempts: number };
  /** The server calls this URL, in place of workers that claim. */
  webhookUrl?: string;
}

const relative = (name: string) => name.replace(/^\//, "");
const timeField = (at?: SubscriptionPosition) => (at instanceof Date ? at.toISOString() : at);

/** A work queue: durable cursors in any number of streams. Made by `Pico.subscription`. */
export class Subscription<T> {
  readonly id: string;
  #transport: Transport;
  #codec: Codec<T>;
  #path: string;

  /** @internal */
  constructor(transport: Transport, id: string, codec: Codec<T>) {
    if (/^\.{0,2}$|\//.test(id)) throw new TypeError(`"${id}" is no subscription's id`);
    this.id = id;
    this.#transport = transport;
    this.#codec = codec;
    this.#path = `/__ds/subscriptions/${encodeURIComponent(id)}`;
  }

  /** Returns false if it exists with these options, and fails with `conflict` if with others. */
  async create(options: SubscriptionOptions): Promise<boolean> {
    const { pattern, from, shared = true, deadLetter, webhookUrl, signal } = options;
    const body = jsonBody({
      type: webhookUrl ? "webhook" : "pull-wake",
      webhook: webhookUrl && { url: webhookUrl },
      pattern: pattern && relative(pattern),
      streams: options.streams?.map(relative),
      from: timeField(from),
      shared,
      lease_ttl_ms: options.leaseTtlMs,
      // With a retry delay, streams fail singly even if it is not shared.
      retry_delay_ms: options.retryDelayMs ?? 1000,
      max_attempts: deadLetter?.maxAttempts,
      dead_letter_stream: deadLetter && relative(deadLetter.stream),
    });
    const answer = await this.#transport.send({ method: "PUT", path: this.#path, body, signal });
    return answer.status === 201;
  }

  /** Moves every cursor, so that records come again or are passed over. */
  async seek(to: SubscriptionPosition, { signal }: CallOptions = {}): Promise<void> {
    const body = jsonBody({ to: timeField(to) });
    await this.#transport.send({ method: "POST", path: `${this.#path}/seek`, body, signal });
  }

  /** Deletes it with its cursors, if it exists. */
  async delete({ signal }: CallOptions = {}): Promise<void> {
    await this.#transport.send({ method: "DELETE", path: this.#path, signal });
  }

  /**
   * Calls `handle` for each record, at least once, and in order within a partition. If it throws,
   * the record has failed and comes again later. The lease is renewed for as long as it runs.
   *
   * Once `signal` aborts, this waits for the calls under way, reports on them, and resolves.
   */
  async work(handle: (job: Job<T>) => unknown, options: WorkOptions = {}): Promise<void> {
    if (typeof handle !== "function") throw new TypeError("a worker needs a function to call");
    await new Worker(this.#transport, this.#path, this.#codec, handle, options).run();
  }
}
