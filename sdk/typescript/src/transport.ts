// Chooses the node, adds the token, and decides what may be sent again.
import { decoder } from "./codec.js";
import { isRetryable, messageOf, PicoError, refusal } from "./error.js";
import { Exchange } from "./exchange.js";
import { numbered, tagHeaders } from "./numbering.js";
import { abortable, backOffMs, sleep } from "./pause.js";
import { positive } from "./settings.js";

export interface ClientOptions {
  /** A token, or a function that gets one: at first, and whenever a node refuses the last. */
  token?: string | (() => string | Promise<string>);
  /** How long a node may be silent before the next is tried. 5,000 by default. */
  timeoutMs?: number;
  /**
   * How long a call is retried after its first failure. 30,000 by default. Unless it is `Infinity`,
   * a client that has never reached a node fails as soon as every endpoint has refused it.
   */
  retryForMs?: number;
  /**
   * Whether appends are numbered, and so can be retried and are stored once. True by default. Each
   * process then counts towards the limit on producers of the partitions that it appends to.
   */
  idempotent?: boolean;
}

export interface CallOptions {
  /** Makes the call reject with the signal's reason. A write may still happen. */
  signal?: AbortSignal;
}

/** Headers or parameters. Those that are undefined or false are left out. */
export type Fields = Record<string, string | number | boolean | undefined>;

export interface Call extends CallOptions {
  method: string;
  path: string;
  query?: Fields;
  headers?: Fields;
  body?: string | Uint8Array<ArrayBuffer>;
  /** Sending it twice could store it twice. */
  once?: boolean;
  /** It stores nothing, though it is a POST. */
  reads?: boolean;
  /** In place of the client's token. Null sends none. */
  token?: string | null;
  /** How long the node is asked to wait before it answers. */
  waitMs?: number;
  retryForMs?: number;
  onRetry?: (error: PicoError) => void;
  /** The answer is a live one, and is left unread. This call shows if a silent node is alive. */
  probe?: Call;
}

/** A live answer has a keep-alive every 15 s, so past this its connection is dead. */
const MAX_LIVE_SILENCE_MS = 35_000;
/** A large request gets a millisecond more for each so many bytes, as on a link of 2 Mbit/s. */
const UPLOAD_BYTES_PER_MS = 250;

const present = (fields: Fields = {}) =>
  Object.entries(fields)
    .filter(([, value]) => value != null && value !== false)
    .map(([name, value]): [string, string] => [name, String(value)]);

function parseEndpoint(endpoint: string): string {
  const text = endpoint.trim();
  const whole = text.includes("://") ? text : `http://${text}`;
  if (!/^https?:\/\/[^?#@]+$/i.test(whole) || !URL.canParse(whole)) {
    throw new TypeError("an endpoint is a URL such as http://127.0.0.1:4437");
  }
  // Under `/_pico`, a node speaks this protocol whichever one has its root.
  return `${new URL(whole).href.replace(/(\/_pico|\/_ds)?\/*$/, "")}/_pico`;
}

function checkToken(token: string): string {
  if (typeof token === "string" && /^[!-~]+$/.test(token.trim())) return token.trim();
  throw new TypeError("a token is a string of printable ASCII with no spaces");
}

export class Transport {
  readonly timeoutMs: number;
  #retryForMs: number;
  #endpoints: string[];
  #turn = 0;
  /** When each endpoint last timed out, and when any last gave an error of its own. */
  #silentAt: number[] = [];
  #answeredAt = 0;
  #hasConnected = false;
  #isIdempotent: boolean;
  #renew?: () => string | Promise<string>;
  #token?: Promise<string>;

  constructor(endpoints: string | string[], options: ClientOptions) {
    const { token, timeoutMs = 5000, retryForMs = 30_000, idempotent = true } = options;
    this.#endpoints = `${endpoints ?? ""}`
      .split(",")
      .filter((part) => part.trim())
      .map(parseEndpoint);
    if (this.#endpoints.length === 0) throw new TypeError("give at least one endpoint");
    if (!(retryForMs >= 0)) throw new RangeError("retryForMs must be 0 or more");
    this.timeoutMs = positive("timeoutMs", timeoutMs);
    this.#retryForMs = retryForMs;
    this.#isIdempotent = idempotent;
    if (typeof token === "function") this.#renew = token;
    else if (token !== undefined) this.#token = Promise.resolve(checkToken(token));
  }

  /** Sends an append to these streams so that it is stored at most once. */
  append(streams: string[], call: Call): Promise<Exchange> {
    if (!this.#isIdempotent) return this.send({ ...call, once: true });
    return numbered(streams, (tag) =>
      this.send({ ...call, headers: { ...call.headers, ...tagHeaders(tag) } }),
    );
  }

  /** Sends a call until it succeeds, fails for good, or has been retried for long enough. */
  async send(call: Call): Promise<Exchange> {
    const writes = !call.reads && call.method !== "GET" && call.method !== "HEAD";
    let [failures, timeouts, inDoubt, hasRenewed] = [0, 0, false, false];
    const retryForMs = call.retryForMs ?? this.#retryForMs;
    let deadline: number | undefined;
    for (;;) {
      const token = this.#tokenFor(call);
      // If every node times out, the call itself may be slow, so each round gives it more time.
      const rounds = Math.min(Math.floor(timeouts / this.#endpoints.length), 3);
      try {
        return await this.#attempt(call, this.#turn, token, this.timeoutMs * (1 + rounds));
      } catch (error) {
        if (!(error instanceof PicoError) || call.signal?.aborted) throw error;
        // A later refusal must not hide that an earlier attempt may have been stored.
        inDoubt ||= writes && error.mayHaveHappened;
        error.mayHaveHappened = inDoubt;
        if (error.status === 401 && this.#renew && call.token === undefined) {
          // Of many calls that were refused one token, only the first drops it.
          if (this.#token === token) this.#token = undefined;
          if (!hasRenewed) {
            hasRenewed = true;
            continue;
          }
        }
        hasRenewed = false;
        if ((error.cause as Error | undefined)?.name === "AbortError") timeouts++;
        deadline ??= performance.now() + retryForMs;
        const leftMs = deadline - performance.now();
        if (!error.retryable || (inDoubt && call.once) || leftMs <= 0) throw error;
        failures++;
        const isWrongAddress =
          error.code === "no_answer" && !this.#hasConnected && failures >= this.#endpoints.length;
        if (isWrongAddress && retryForMs < Infinity) throw error;
        call.onRetry?.(error);
        // `Retry-After` on a 503 speaks for one node, and the next attempt goes to another.
        const isOnlyChoice = error.status === 429 || this.#endpoints.length === 1;
        const askedMs = (isOnlyChoice && error.retryAfterMs) || 0;
        await sleep(Math.min(askedMs + backOffMs(failures), leftMs), call.signal);
      }
    }
  }

  #tokenFor(call: Call): Promise<string | null> | undefined {
    if (call.token !== undefined) return Promise.resolve(call.token);
    if (this.#renew) {
      this.#token ??= Promise.resolve().then(this.#renew).then(checkToken);
    }
    return this.#token;
  }

  async #attempt(
    call: Call,
    turn: number,
    pendingToken: Promise<string | null> | undefined,
    timeoutMs: number,
  ): Promise<Exchange> {
    const { method, body, signal, probe } = call;
    const token = pendingToken && (await this.#awaitToken(pendingToken, signal));
    const headers = new Headers(present(call.headers));
    if (token) headers.set("authorization", `Bearer ${token}`);
    const query = `${new URLSearchParams(present(call.query))}`;
    const url = this.#endpoints[turn % this.#endpoints.length] + call.path + (query && `?${query}`);
    const leave = (timedOut: boolean) => this.#leave(turn, timedOut);
    const extraMs = (call.waitMs ?? 0) + (body?.length ?? 0) / UPLOAD_BYTES_PER_MS;
    const exchange = new Exchange(url, timeoutMs + extraMs, signal, leave);
    try {
      await exchange.start({ method, headers, body });
      this.#hasConnected = true;
      const isSuccess = exchange.status >= 200 && exchange.status < 300;
      if (isSuccess && probe) {
        exchange.isAlive = async (silences) =>
          (silences - 1) * timeoutMs < MAX_LIVE_SILENCE_MS &&
          this.#attempt({ ...probe, signal }, turn, pendingToken, timeoutMs / 2).then(
            () => true,
            (error) => !isRetryable(error) || error.status === 429,
          );
        return exchange;
      }
      await exchange.finish();
      if (isSuccess) return exchange;
      if (exchange.status >= 500) {
        this.#answeredAt = performance.now();
        leave(false);
      }
      throw refusal(exchange.status, exchange.headers, decoder.decode(exchange.body));
    } catch (error) {
      this.#hasConnected ||=
        exchange.status > 0 || (error instanceof PicoError && error.mayHaveHappened);
      exchange.close();
      throw error;
    }
  }

  /** Of many calls that failed in one turn, only the first moves the client on. */
  #leave(turn: number, timedOut: boolean): void {
    const [now, count] = [performance.now(), this.#endpoints.length];
    if (timedOut) this.#silentAt[turn % count] = now;
    if (this.#turn !== turn) return;
    // While a paused node fails over, the others answer 503, which must not lead back to it.
    const isPassedOver = (silentAt = -Infinity) =>
      silentAt < this.#answeredAt && now - silentAt < 3 * this.timeoutMs;
    do this.#turn++;
    while (this.#turn < turn + count && isPassedOver(this.#silentAt[this.#turn % count]));
  }

  async #awaitToken(token: Promise<string | null>, signal?: AbortSignal) {
    try {
      return await abortable(token, signal);
    } catch (cause) {
      if (this.#renew && this.#token === token && !signal?.aborted) this.#token = undefined;
      signal?.throwIfAborted();
      // The source of tokens may be away in the same outage as the nodes, so this is retried.
      const message = `could not get a token: ${messageOf(cause)}`;
      throw new PicoError("token_unavailable", message, { cause, retryable: true });
    }
  }
}
