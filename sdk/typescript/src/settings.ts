// Streams' names and settings, as requests carry them.
import type { Fields } from "./transport.js";

export type Attributes = Record<string, unknown>;

export interface Lifetime {
  /** Deletes the stream once it has been unused for this long. */
  ttlSec?: number;
  expiresAt?: Date;
  /** Trims records that are older than this. */
  retentionMs?: number;
  /** Trims a partition that is larger than this. */
  retentionBytes?: number;
}

export interface CreateOptions extends Lifetime {
  /** By default, that of the stream's codec. */
  contentType?: string;
  partitions?: number;
  /** Keeps only the last record of each key. */
  compact?: boolean;
  attributes?: Attributes;
}

export const withSlash = (name: string) => (name.startsWith("/") ? name : `/${name}`);

/** A stream's path in a URL. It refuses a name that would reach another stream, or a route. */
export function pathOf(name: string): string {
  if (/^\/(_|$)|\/__ds\/|\/\.\.?(\/|$)/.test(name)) {
    throw new TypeError(
      `"${name}" is no stream's name: it is empty, begins with _, or has __ds, . or .. as a segment`,
    );
  }
  return name.split("/").map(encodeURIComponent).join("/");
}

/** A header may hold only ASCII, so the rest is escaped. */
const asciiJson = (value: unknown) =>
  JSON.stringify(value).replace(
    /[^ -~]/g,
    (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

export const settingHeaders = (options: CreateOptions): Fields => ({
  "pico-partitions": options.partitions,
  "pico-ttl": options.ttlSec,
  "pico-expires-at": options.expiresAt?.getTime(),
  "pico-retention-ms": options.retentionMs,
  "pico-retention-bytes": options.retentionBytes,
  "pico-compact": options.compact,
  "pico-attributes": options.attributes && asciiJson(options.attributes),
});

/** Refuses what plain JavaScript lets through, as in `list("/a/")`, which would list every stream. */
export function checkOptions<T>(options: T): T {
  if (typeof options === "object") return options;
  throw new TypeError(`give an object of options, not ${options}`);
}

/** Refuses a NaN, which JSON would turn into null, and so drop a condition or a limit. */
export const jsonBody = (fields: object) =>
  JSON.stringify(fields, (name, value) => {
    if (typeof value !== "number" || Number.isFinite(value)) return value;
    throw new RangeError(`${name} cannot be ${value}`);
  });

export function positive(name: string, value: number): number {
  if (value > 0) return value;
  throw new RangeError(`${name} must be above 0, not ${value}`);
}
