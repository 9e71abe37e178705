import { type AtomicPart, appendAll } from "./atomic.js";
import { bytes, type Codec, checkCodec } from "./codec.js";
import { type Attributes, checkOptions } from "./settings.js";
import { type Appended, Stream, type StreamInfo } from "./stream.js";
import { Subscription } from "./subscription.js";
import { type CallOptions, type ClientOptions, Transport } from "./transport.js";
import { type WatchEvent, type WatchOptions, watch } from "./watch.js";
import { type WebhookCall, type WebhookOptions, WebhookVerifier } from "./webhook.js";

export interface ListOptions extends CallOptions {
  prefix?: string;
  /** By name, which is the default, or the last appended first. */
  order?: "name" | "recent";
}

/** In order of name, the positions and `appended` of another node's stream may lag. */
export interface ListedStream extends StreamInfo {
  name: string;
  attributes: Attributes;
  /** In Unix milliseconds, as is `appended`. */
  created: number;
  appended: number;
  forkedFrom?: string;
}

export interface PrefixDeletion {
  deleted: number;
  /** Forks outside the prefix, which were not deleted and may still hold the records. */
  forks: string[];
  /** How many more forks there are, which the token may not see. */
  otherForks: number;
}

interface ListItem
  extends Pick<
    ListedStream,
    "name" | "partitions" | "closed" | "attributes" | "created" | "appended"
  > {
  id: string;
  content_type: string;
  start_seq: number;
  next_seq: number;
  forked_from: string | null;
}

/** A client of one node or cluster. It holds no connection of its own, so there is none to close. */
export class Pico {
  #transport: Transport;
  #webhooks: WebhookVerifier;

  /** With several endpoints, in an array or between commas, it leaves one that fails for the next. */
  constructor(endpoints: string | string[], options: ClientOptions = {}) {
    this.#transport = new Transport(endpoints, options);
    this.#webhooks = new WebhookVerifier(this.#transport);
  }

  /** Names a stream, whose bodies are bytes unless a codec is given. This makes no request. */
  stream(name: string): Stream<Uint8Array>;
  stream<T>(name: string, codec: Codec<T>): Stream<T>;
  stream(name: string, codec: Codec<unknown> = bytes): Stream<unknown> {
    return new Stream(this.#transport, name, checkCodec(codec));
  }

  /** Names a subscription. This makes no request. */
  subscription(id: string): Subscription<Uint8Array>;
  subscription<T>(id: string, codec: Codec<T>): Subscription<T>;
  subscription(id: string, codec: Codec<unknown> = bytes): Subscription<unknown> {
    return new Subscription(this.#transport, id, checkCodec(codec));
  }

  /** Yields the streams, and fetches further pages as they are needed. */
  async *list(options: ListOptions = {}): AsyncGenerator<ListedStream, void> {
    const { prefix, order, signal } = checkOptions(options);
    let cursor: string | undefined;
    do {
      const query = { prefix, order, cursor };
      const answer = await this.#transport.send({ method: "GET", path: "/", query, signal });
      const page = answer.json<{ items: ListItem[]; next: string | null }>();
      for (const item of page.items) {
        const { name, partitions, closed, attributes, created, appended } = item;
        yield {
          name,
          streamId: item.id,
          contentType: item.content_type,
          partitions,
          closed,
          startSeq: item.start_seq,
          nextSeq: item.next_seq,
          attributes,
          created,
          appended,
          forkedFrom: item.forked_from ?? undefined,
        };
      }
      cursor = page.next ?? undefined;
    } while (cursor);
  }

  /** Deletes every stream under a prefix. It is not atomic, and is safe to repeat. */
  async deletePrefix(prefix: string, { signal }: CallOptions = {}): Promise<PrefixDeletion> {
    // A node may work for 5 s, and then finish its step, before it answers.
    const call = { method: "DELETE", path: "/", query: { prefix }, waitMs: 15_000, signal };
    type Step = { deleted: number; has_more: boolean; forks: string[]; other_forks: number };
    for (let deleted = 0; ; ) {
      const step = (await this.#transport.send(call)).json<Step>();
      deleted += step.deleted;
      if (!step.has_more) return { deleted, forks: step.forks, otherForks: step.other_forks };
    }
  }

  /** Appends to several streams, all or nothing. The results are in the order of the parts. */
  appendAll<T extends unknown[]>(
    parts: [...{ [I in keyof T]: AtomicPart<T[I]> }],
    options: CallOptions = {},
  ): Promise<Appended[]> {
    return appendAll(this.#transport, parts, options);
  }

  /**
   * Follows many streams on one connection, which the first `next()` opens. It resumes after an
   * outage of any length, and misses or repeats no record.
   */
  watch<T = Uint8Array>(options: WatchOptions<T>): AsyncGenerator<WatchEvent<T>, void> {
    return watch(this.#transport, options);
  }

  /** Returns what a call to a webhook asks for, or fails with `bad_signature` if it is not genuine. */
  verifyWebhook(options: WebhookOptions): Promise<WebhookCall> {
    return this.#webhooks.verify(options);
  }
}
