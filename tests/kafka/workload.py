"""An idempotent producer and a group of consumers that check each other while nodes fail.

    workload.py BOOTSTRAP TOPIC GROUP

Each line `progress` on stdin is answered with `ok` once every partition has had further records
acknowledged, consumed and committed. At the end of stdin it drains, checks everything and prints
a summary. On failure it exits with 1, and the clients' logs go to stderr.
"""

import io
import itertools
import logging
import os
import sys
import threading
import time
import traceback
from collections import Counter
from contextlib import closing

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic

PARTITIONS = range(6)
CONSUMERS = 3
RECORDS_PER_SEC = 300
PROGRESS_RECORDS = 20
# Longer than a session, which is what a group may have to wait for.
PATIENCE_SEC = 90
LOG = io.StringIO()


def fail(reason):
    """Ends the process from any thread, without waiting for clients that may be stuck."""
    print(LOG.getvalue(), f"FAILED: {reason}", file=sys.stderr, flush=True)
    print(f"FAILED: {reason}", flush=True)
    os._exit(1)


def require(condition, reason):
    if not condition:
        fail(reason)


def start(work, *args):
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


class Workload:
    """Record n of a partition is the nth sent to it, and its value is `partition:n`.

    Nothing else writes to the topic, so it belongs at offset n. Any other offset, in an
    acknowledgement or a read, is a record that was lost, doubled or reordered.
    """

    def __init__(self, bootstrap, topic, group):
        self.topic, self.group = topic, group
        self.settings = {
            "bootstrap.servers": bootstrap,
            "logger": logging.getLogger(),
            "error_cb": lambda error: require(not error.fatal(), f"a client gave up: {error}"),
        }
        self.lock = threading.Lock()
        # By partition, the offset after the last record that got so far.
        self.sent, self.acknowledged, self.consumed, self.committed = (
            [0 for _ in PARTITIONS] for _ in range(4)
        )
        self.deliveries = Counter()
        # By consumer: for each partition that it holds, the least offset that may come next.
        self.floors = [{} for _ in range(CONSUMERS)]
        self.assignments = [0] * CONSUMERS
        self.stop_producing, self.stop_consuming = threading.Event(), threading.Event()

    def wait_for(self, what, check):
        deadline = time.monotonic() + PATIENCE_SEC
        while not check():
            if time.monotonic() > deadline:
                fail(
                    f"no {what}: sent={self.sent} acknowledged={self.acknowledged} "
                    f"consumed={self.consumed} committed={self.committed} held={self.floors}"
                )
            time.sleep(0.01)

    def reach(self, targets):
        stages = (self.acknowledged, self.consumed, self.committed)
        self.wait_for(
            f"progress to {targets}",
            lambda: all(stage[each] >= targets[each] for stage in stages for each in PARTITIONS),
        )

    def beginnings(self):
        return [TopicPartition(self.topic, partition, 0) for partition in PARTITIONS]

    def prepare(self):
        admin = AdminClient(self.settings)
        admin.create_topics([NewTopic(self.topic, len(PARTITIONS))])[self.topic].result()
        seed = ConsumerGroupTopicPartitions(self.group, self.beginnings())
        seeded = admin.alter_consumer_group_offsets([seed])[self.group].result().topic_partitions
        require(not any(each.error for each in seeded), f"the offsets were refused: {seeded}")

    def check(self, message):
        """Returns the partition and offset of a record that is where it belongs."""
        partition, offset = message.partition(), message.offset()
        require(not message.error(), f"partition {partition}: {message.error()}")
        value = message.value().decode()
        require(value == f"{partition}:{offset}", f"record {value} is at {partition}:{offset}")
        return partition, offset

    def produce(self):
        def on_delivery(_, message):
            partition, offset = self.check(message)
            expected = self.acknowledged[partition]
            require(offset == expected, f"{partition}:{offset} was acknowledged before {expected}")
            self.acknowledged[partition] += 1

        producer = Producer(self.settings | {"enable.idempotence": True})
        for partition in itertools.cycle(PARTITIONS):
            if self.stop_producing.wait(1 / RECORDS_PER_SEC):
                break
            value = f"{partition}:{self.sent[partition]}"
            producer.produce(self.topic, value, partition=partition, on_delivery=on_delivery)
            self.sent[partition] += 1
            producer.poll(0)
        require(producer.flush(PATIENCE_SEC) == 0, f"unacknowledged after {self.acknowledged}")

    def consume(self, index):
        floors = self.floors[index]

        # The floor is taken here, and not for each record: a consumer that has not yet heard that
        # it lost a partition may lag behind the commits of its successor without being rewound.
        def on_assign(_, partitions):
            floors.update({each.partition: self.committed[each.partition] for each in partitions})
            self.assignments[index] += 1

        def on_commit(error, partitions):
            with self.lock:
                for each in partitions:
                    if not error and not each.error:
                        highest = max(self.committed[each.partition], each.offset)
                        self.committed[each.partition] = highest

        settings = {
            "group.id": self.group,
            "auto.offset.reset": "error",
            "auto.commit.interval.ms": 200,
            "heartbeat.interval.ms": 500,
            "on_commit": on_commit,
        }
        with closing(Consumer(self.settings | settings)) as consumer:
            consumer.subscribe([self.topic], on_assign, on_revoke=lambda *_: floors.clear())
            while not self.stop_consuming.is_set():
                if (message := consumer.poll(0.1)) is None:
                    continue
                partition, offset = self.check(message)
                floor = floors[partition]
                require(
                    offset >= floor, f"partition {partition} went from {floor} back to {offset}"
                )
                floors[partition] = offset + 1
                with self.lock:
                    self.deliveries[partition, offset] += 1
                    self.consumed[partition] = max(self.consumed[partition], offset + 1)

    def read_afresh(self):
        """Returns how many records each partition holds."""
        counts, ended = [0 for _ in PARTITIONS], set()
        settings = {"group.id": "unused", "enable.auto.commit": False, "auto.offset.reset": "error"}
        settings |= {"enable.partition.eof": True, "check.crcs": True}
        with closing(Consumer(self.settings | settings)) as consumer:
            consumer.assign(self.beginnings())
            while len(ended) < len(PARTITIONS):
                message = consumer.poll(PATIENCE_SEC)
                require(message is not None, f"the full read stopped at {counts}")
                if message.error() and message.error().code() == KafkaError._PARTITION_EOF:
                    ended.add(message.partition())
                    continue
                partition, offset = self.check(message)
                expected = counts[partition]
                require(offset == expected, f"{partition}:{offset} was read instead of {expected}")
                counts[partition] += 1
        return counts

    def run(self, commands):
        self.prepare()
        consumers = [start(self.consume, index) for index in range(CONSUMERS)]
        share = len(PARTITIONS) // CONSUMERS
        self.wait_for("group", lambda: all(len(held) == share for held in self.floors))
        at_first = list(self.assignments)
        producer = start(self.produce)

        for command in commands:
            require(command.strip() == "progress", f"there is no command {command!r}")
            self.reach([count + PROGRESS_RECORDS for count in self.sent])
            print("ok", flush=True)

        self.stop_producing.set()
        producer.join()
        self.reach(self.sent)
        rebalances = max(now - then for now, then in zip(self.assignments, at_first, strict=True))
        self.stop_consuming.set()
        self.wait_for("close", lambda: not any(thread.is_alive() for thread in consumers))

        stored = self.read_afresh()
        require(stored == self.sent, f"{stored} records are stored, of {self.sent}")
        unseen = sum(stored) - len(self.deliveries)
        require(unseen == 0, f"the group never saw {unseen} records")
        twice = sum(count > 1 for count in self.deliveries.values())
        print(f"records={sum(stored)} delivered_twice={twice} rebalances={rebalances}")


def on_exception(*exception):
    fail("".join(traceback.format_exception(*exception)))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    logging.basicConfig(stream=LOG, level=logging.INFO, format="%(asctime)s %(message)s")
    sys.excepthook = on_exception
    threading.excepthook = lambda raised: on_exception(*raised[:3])
    Workload(*sys.argv[1:]).run(sys.stdin)
