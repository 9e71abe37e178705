// The client of pico, a durable stream server. Start from `Pico`.
export type { AtomicPart } from "./atomic.js";
export { type ListedStream, type ListOptions, Pico, type PrefixDeletion } from "./client.js";
export { bytes, type Codec, json, text } from "./codec.js";
export { type ErrorCode, PicoError } from "./error.js";
export type { LiveOptions } from "./events.js";
export type { Ack, Producer, ProducerOptions } from "./producer.js";
export type { Data, NewRecord, RecordOptions, StoredRecord } from "./record.js";
export type { Attributes, CreateOptions, Lifetime } from "./settings.js";
export { type SignOptions, signToken } from "./sign.js";
export type {
  Appended,
  AppendOptions,
  ForkOptions,
  LastOptions,
  LastPage,
  Page,
  Position,
  ReadOptions,
  Stream,
  StreamInfo,
} from "./stream.js";
export type { Subscription, SubscriptionOptions, SubscriptionPosition } from "./subscription.js";
export type { CallOptions, ClientOptions } from "./transport.js";
export type { WatchEvent, WatchOptions, WatchPosition } from "./watch.js";
export type { WebhookCall, WebhookOptions } from "./webhook.js";
export type { Job, WorkOptions } from "./worker.js";
