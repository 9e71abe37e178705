// The admin API's replies, as far as the dashboard reads them. `/openapi.json` has them in full.

/**
 * @template T
 * @typedef {{items: T[], next: string | null}} Page
 */

/**
 * @typedef {object} Cluster Its figures are null while the metadata database is away.
 * @property {string | null} clusterId
 * @property {string} advertisedAddress
 * @property {number} formatLevel
 * @property {number | null} streamCount
 * @property {number | null} objectCount
 * @property {number | null} storedBytes
 * @property {{backlog: number | null}} gc
 * @property {{backlog: number | null}} compaction
 * @property {{backlogBytes: number | null, sinceMs: number | null}} purge
 * @property {{covered: boolean | null, asOfMs: number | null, imageAtMs: number | null}} restore
 */

/**
 * @typedef {object} ClusterNode
 * @property {number} nodeId
 * @property {number} nodeEpoch
 * @property {string} advertisedAddress
 * @property {number} slots
 * @property {number} placedCount
 * @property {number} openingCount
 * @property {boolean} local
 * @property {boolean} fenced
 * @property {boolean} drained
 * @property {string} status
 */

/**
 * @typedef {object} FailedNode
 * @property {number} nodeId
 * @property {number} nodeEpoch
 * @property {string} advertisedAddress
 * @property {number} failedAtMs
 * @property {boolean} recovered Whether its streams have been taken over.
 */

/** @typedef {{store: string, failing: boolean, cause: string | null}} StoreState */

/**
 * @typedef {{atMs: number} & (
 *   | {kind: "joined" | "failed" | "stopped" | "dismissed" | "draining", nodeId: number}
 *   | {kind: "weighted", nodeId: number, slots: number}
 *   | {kind: "moved", shards: number, pins: number} & Move
 *   | {kind: "restored"}
 * )} ClusterEvent
 */

/** @typedef {{fromNode: number | null, toNode: number | null}} Move */
/** @typedef {Move & {log?: {topic: string, partition: number}, shard?: number}} Transfer */

/**
 * @typedef {object} Hottest
 * @property {{topic: string, storedBytes: number}[] | null} topicsBySize
 * @property {{topic: string, recordsPerSecond: number}[]} topicsByWriteRate
 * @property {number[]} silentNodes Those that the rates leave out.
 * @property {boolean} restricted Whether the token may not see every stream.
 */

/**
 * @typedef {object} Stream
 * @property {string} name
 * @property {number} partitions
 * @property {string} contentType
 * @property {string | null} kafkaTopic
 * @property {number | null} retentionMs
 * @property {number | null} retentionBytes
 * @property {boolean} compact
 * @property {Record<string, string>} configs
 * @property {number | null} ttlSeconds
 * @property {number | null} expiresAtMs
 * @property {boolean} closed
 */

/** @typedef {{nodeId: number | null, partitions: number}} Owner */

/**
 * @typedef {object} Detail
 * @property {string} streamId
 * @property {boolean} current False if its owner did not answer, so that `closed` may lag.
 * @property {Record<string, unknown>} attributes
 * @property {number} storedBytes
 * @property {Owner[]} owners
 */

/** @typedef {Stream & Detail} StreamDetail */
/** @typedef {{streams: number, records: number, storedBytes: number}} Usage */
/** @typedef {{records: number, exact: boolean, startOffset: number, nextOffset: number}} TrimPreview */

/**
 * @typedef {object} Partition
 * @property {number} index
 * @property {number | null} ownerNodeId
 * @property {Move | null} pendingTransfer
 * @property {string} state
 * @property {number} startOffset
 * @property {number} stableOffset Where its oldest open transaction begins, or else its end.
 * @property {number} nextOffset
 * @property {number | null} cleanedOffset Only a compacted stream has one.
 * @property {number} storedBytes
 * @property {boolean} current False if its owner did not answer, so that the offsets may lag.
 */

/** @typedef {{startOffset: number, stableOffset: number, nextOffset: number, offset: number}} Bounds */
/** @typedef {{data: string, encoding: "utf8" | "base64", size: number, truncated: boolean}} Field */

/**
 * @typedef {object} StreamRecord
 * @property {number} offset
 * @property {number} timestamp
 * @property {Field | null} key
 * @property {Field | null} value
 * @property {{name: string, value: Field | null}[]} headers The first 100.
 * @property {number} headerCount
 */

/**
 * @typedef {object} RecordPage
 * @property {StreamRecord[]} items
 * @property {number} nextOffset Where the next page begins.
 * @property {number} startOffset
 * @property {number} endOffset
 * @property {boolean} closed
 */

/**
 * @typedef {object} Group
 * @property {string} groupId
 * @property {string} state
 * @property {string | null} protocolType
 * @property {number} generation
 * @property {number} members
 * @property {number | null} coordinatorNodeId
 * @property {Lag} lag
 */

/**
 * @typedef {object} Lag
 * @property {number | null} records
 * @property {number} uncommittedPartitions
 * @property {("hidden" | "excess" | "recent")[]} omits Why `records` may be too low.
 */

/**
 * @typedef {object} Member
 * @property {string} memberId
 * @property {string | null} instanceId
 * @property {string} clientId
 * @property {string} clientHost
 * @property {{topic: string, partitions: number[]}[] | null} assignment
 * @property {number} hiddenStreams
 */

/**
 * @typedef {object} GroupOffset
 * @property {string} topic
 * @property {number} partition
 * @property {number | null} committedOffset
 * @property {number | null} nextOffset
 * @property {number | null} lag
 * @property {boolean} current
 */

/**
 * @typedef {object} Subscription
 * @property {string} name
 * @property {string} root
 * @property {string | null} pattern Relative to the root.
 * @property {number} streams How many it names one by one.
 * @property {string | null} webhookUrl
 * @property {string | null} wakeStream
 * @property {string | null} description
 * @property {"active" | "failed"} status
 * @property {boolean} seeking Whether its cursors are still being put in their places.
 * @property {boolean} shared
 * @property {number | null} retryDelayMs Only a work queue has one.
 * @property {number | null} maxAttempts
 * @property {{name: string, wakes: number, streams: number | null, leaseEndsAtMs: number}[]} workers
 * @property {number | null} oldestWaitingMs
 * @property {{streams: number, items: FailingStream[]}} failing The items are those tried next.
 * @property {string | null} deadLetterStream
 * @property {number | null} deadLetters How many were not sent back.
 * @property {boolean} mayDelete
 * @property {boolean} mayRedrive
 * @property {string | null} lastError
 * @property {number | null} nextAttemptAtMs
 * @property {{streams: number, records: number, exact: boolean}} backlog Lower bounds unless exact.
 */

/**
 * @typedef {object} FailingStream
 * @property {string} stream
 * @property {number | null} partition Set if the stream has several.
 * @property {number} offset Of the record that fails.
 * @property {number} failures
 * @property {string} error
 * @property {number | null} nextAttemptAtMs
 */

/** @typedef {{sent: number, skipped: number, more: boolean, until: number}} Redriven */

/**
 * @typedef {object} Transaction
 * @property {string} id
 * @property {string} state
 * @property {number} timeoutMs
 * @property {number | null} openMs Null unless it is unfinished.
 * @property {number} partitions
 * @property {string[]} streams
 * @property {string[]} groups
 */

/** @typedef {{exact: string} | {prefix: string}} Matcher */
/** @typedef {{id: string, scope: Scope, createdAtMs: number, issuedBy: string | null}} Token */

/**
 * @typedef {object} Scope
 * @property {Matcher[]} streams
 * @property {Matcher[]} groups
 * @property {Matcher[]} tokens
 * @property {Matcher[]} [transactions]
 * @property {Record<string, {read: boolean, write: boolean}>} access
 * @property {string[]} ops
 * @property {string[]} audiences
 * @property {boolean} autoPrefix
 * @property {number | null} expiresAtMs
 * @property {{requestsPerSec?: number, bytesPerSec?: number}} [rates]
 */

export {};
