/** The server's codes, and then those of faults that it did not report. Others may be added. */
export type ErrorCode =
  | "bad_request"
  | "unauthenticated"
  | "permission_denied"
  | "fenced"
  | "not_found"
  | "conflict"
  | "closed"
  | "sequence_gap"
  | "offset_gone"
  | "gone"
  | "stream_replaced"
  | "match_failed"
  | "too_large"
  | "capacity_exceeded"
  | "rate_limited"
  | "durability"
  | "internal"
  | "unavailable"
  | "timeout"
  | "no_answer"
  | "unexpected_answer"
  | "token_unavailable"
  | "bad_signature"
  | (string & {});

/** The codes of answers that have none of their own, as to a HEAD or from a proxy. */
const CODES: Record<number, ErrorCode> = {
  400: "bad_request",
  401: "unauthenticated",
  403: "permission_denied",
  404: "not_found",
  409: "conflict",
  410: "gone",
  412: "match_failed",
  413: "too_large",
  429: "rate_limited",
  503: "unavailable",
  504: "timeout",
};

/** A request that failed. A bad argument or an undecodable body is a `TypeError` or `RangeError`. */
export class PicoError extends Error {
  override name = "PicoError";
  code: ErrorCode;
  /** The HTTP status, if a node answered. */
  declare status?: number;
  /** Whether the write may have been stored all the same, by this attempt or an earlier one. */
  mayHaveHappened = false;
  /** Whether the fault may pass by itself. */
  retryable = false;
  /** With `match_failed` and `closed`, where the stream ends. */
  declare nextSeq?: number;
  /** With `offset_gone`, the oldest `seq` kept. */
  declare startSeq?: number;
  /** The index of the part that an atomic append failed on. */
  declare part?: number;
  /** How long the node asked to be left alone. */
  declare retryAfterMs?: number;

  constructor(code: ErrorCode, message: string, details: Partial<PicoError> = {}) {
    super(message);
    this.code = code;
    for (const [field, value] of Object.entries(details)) {
      if (value !== undefined) Object.assign(this, { [field]: value });
    }
  }
}

export const hasCode = (error: unknown, ...codes: ErrorCode[]): error is PicoError =>
  error instanceof PicoError && codes.includes(error.code);

export const isRetryable = (error: unknown): error is PicoError =>
  error instanceof PicoError && error.retryable;

export const messageOf = (error: unknown) =>
  error instanceof Error ? error.message : String(error);

export const numberIn = (headers: Headers, name: string) =>
  headers.has(name) ? Number(headers.get(name)) : undefined;

/** Reads an error's body, in any of the three forms that the server's routes give. */
export function refusal(status: number, headers: Headers, text: string): PicoError {
  let body: {
    error?: string | { code?: string; message?: string };
    message?: string;
    next_seq?: number;
    part?: number;
  } = {};
  try {
    body = JSON.parse(text) ?? {};
  } catch {}
  const { error } = body;
  const told = typeof error === "object" ? error : body.message && { ...body, code: error };
  const given = told && status !== 413 ? told.code?.toLowerCase() : undefined;
  const code = given ?? CODES[status] ?? "unexpected_answer";
  const message = told ? told.message : typeof error === "string" ? error : undefined;
  const isDamage = code === "internal";
  return new PicoError(code, message ?? `${code} (HTTP ${status})`, {
    status,
    mayHaveHappened: status >= 500 && status !== 503,
    retryable: status === 408 || status === 429 || (status >= 500 && !isDamage),
    nextSeq: body.next_seq ?? numberIn(headers, "pico-next-seq"),
    startSeq: numberIn(headers, "pico-start-seq"),
    part: body.part,
    retryAfterMs: (numberIn(headers, "retry-after") ?? 0) * 1000 || undefined,
  });
}
