// Producer ids and epochs, by which a node knows a request that it has stored already.
import { randomId } from "./codec.js";

export interface Tag {
  id: string;
  epoch: number;
  seq: number;
}

let processId: string | undefined;
let lastEpoch = 0;
/** For each stream, the lanes in which appends are under way. A lane has one producer id. */
const busyLanes = new Map<string, Set<number>>();

export const tagHeaders = ({ id, epoch, seq }: Tag) => ({
  "pico-producer-id": id,
  "pico-producer-epoch": epoch,
  "pico-producer-seq": seq,
});

/** The time in microseconds. Under an epoch that was used before, new records pass for retries. */
export function nextEpoch(): number {
  lastEpoch = Math.max(lastEpoch + 1, Date.now() * 1000 + Math.floor(Math.random() * 1000));
  return lastEpoch;
}

/**
 * Numbers one append, as the first request of a new epoch, which any partition takes. A partition
 * stores a row for each id, so a process uses one, and more only while its appends there overlap.
 */
export async function numbered<T>(streams: string[], send: (tag: Tag) => Promise<T>): Promise<T> {
  processId ??= randomId();
  let lane = 0;
  while (streams.some((name) => busyLanes.get(name)?.has(lane))) lane++;
  for (const name of streams) busyLanes.set(name, (busyLanes.get(name) ?? new Set()).add(lane));
  try {
    return await send({ id: processId + lane, epoch: nextEpoch(), seq: 0 });
  } finally {
    for (const name of streams) {
      busyLanes.get(name)?.delete(lane);
      if (!busyLanes.get(name)?.size) busyLanes.delete(name);
    }
  }
}
