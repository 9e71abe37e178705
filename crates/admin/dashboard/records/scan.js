// A search of all of a stream's partitions, one bounded request at a time. No DOM.

import { get, statusOf, streamPath } from "../api/client.js";
import { getFrom } from "./reader.js";

/** @import { Bounds, RecordPage, StreamRecord } from "../api/types.js" */
/** @import { Source } from "./reader.js" */

export class Scan {
  /** How many there are, once that is known. @type {number | undefined} */
  partitions;
  partition = 0;
  /** What it covers of that partition, which later appends do not extend. */
  start = 0;
  offset = 0;
  /** @type {number | undefined} */
  end;
  found = 0;
  /** Whether it has met records that it could not read for an open transaction. */
  isHeldBack = false;

  /**
   * @param {Source} source
   * @param {string} contains
   */
  constructor(source, contains) {
    this.source = source;
    this.contains = contains;
  }

  get isDone() {
    return this.partition === this.partitions;
  }

  /** From 0 to 1. Each partition counts the same. */
  get progress() {
    const within = this.end ? (this.offset - this.start) / (this.end - this.start) : 0;
    return (this.partition + within) / (this.partitions ?? 1);
  }

  /**
   * Goes one step further. After a failure it can be called again.
   *
   * @param {number} limit
   * @param {AbortSignal} signal
   * @returns {Promise<StreamRecord[]>} Records of the partition that it was in.
   */
  async step(limit, signal) {
    this.partitions ??= (await get(streamPath(this.source.stream), signal)).partitions;
    const source = { ...this.source, partition: this.partition };
    /** @type {StreamRecord[]} */
    let items = [];
    if (this.end === undefined) {
      /** @type {Bounds} */
      const bounds = await getFrom(source, "bounds", signal);
      this.start = this.offset = bounds.startOffset;
      this.end = bounds.stableOffset;
      this.isHeldBack ||= bounds.stableOffset < bounds.nextOffset;
    } else {
      ({ items, nextOffset: this.offset } = await this.#read(source, limit, signal));
      this.found += items.length;
    }
    if (this.offset >= this.end) {
      this.partition += 1;
      this.end = undefined;
    }
    return items;
  }

  /**
   * @param {Source} source
   * @param {number} limit
   * @param {AbortSignal} signal
   * @returns {Promise<Pick<RecordPage, "items" | "nextOffset">>}
   */
  async #read(source, limit, signal) {
    const query = { offset: this.offset, limit, value: this.contains };
    try {
      return await getFrom(source, "records", signal, query);
    } catch (error) {
      if (statusOf(error) !== 410) throw error;
      // A trim has overtaken it.
      return { items: [], nextOffset: (await getFrom(source, "bounds", signal)).startOffset };
    }
  }
}
