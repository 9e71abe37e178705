// How values become the bodies of records, and the encodings that the protocol uses.

/** Turns a stream's values into bodies and back. Write one to validate, or for another format. */
export interface Codec<T> {
  /** The type of the streams that are created with this codec. */
  contentType: string;
  encode(value: T): string | Uint8Array;
  decode(body: Uint8Array): T;
}

export const encoder = new TextEncoder();
export const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** Bodies as they are. */
export const bytes: Codec<Uint8Array> = {
  contentType: "application/octet-stream",
  encode: (value) => value,
  decode: (body) => body,
};

/** Bodies as UTF-8. */
export const text: Codec<string> = {
  contentType: "text/plain",
  encode: (value) => value,
  decode: (body) => decoder.decode(body),
};

/** Bodies as JSON. `T` is taken on trust: nothing checks it at run time. */
export const json = <T = unknown>(): Codec<T> => ({
  contentType: "application/json",
  encode: (value) => JSON.stringify(value),
  decode: (body) => JSON.parse(decoder.decode(body)),
});

export function checkCodec<T>(codec: Codec<T>): Codec<T> {
  if (typeof codec?.decode === "function") return codec;
  throw new TypeError("a codec is bytes, text, json() or an object like them");
}

export const toBytes = (data: string | Uint8Array) =>
  typeof data === "string" ? encoder.encode(data) : data;

export function toBase64(data: Uint8Array): string {
  let binary = "";
  for (let at = 0; at < data.length; at += 8192) {
    binary += String.fromCharCode(...data.subarray(at, at + 8192));
  }
  return btoa(binary);
}

export const toBase64Url = (data: string | Uint8Array) =>
  toBase64(toBytes(data)).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

/** Takes both base64 and base64url. */
export function fromBase64(encoded: string) {
  const binary = atob(encoded.replaceAll("-", "+").replaceAll("_", "/"));
  const data = new Uint8Array(binary.length);
  for (let at = 0; at < data.length; at++) data[at] = binary.charCodeAt(at);
  return data;
}

export function concat(chunks: Uint8Array[]) {
  const whole = new Uint8Array(chunks.reduce((size, chunk) => size + chunk.length, 0));
  let at = 0;
  for (const chunk of chunks) {
    whole.set(chunk, at);
    at += chunk.length;
  }
  return whole;
}

/** Unlike `crypto.randomUUID`, this also works on a page that is served without TLS. */
export const randomId = () => toBase64Url(crypto.getRandomValues(new Uint8Array(15)));
