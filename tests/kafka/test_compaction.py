"""Every client reads topics that cleaning has left gaps in. The node must clean within seconds."""

import asyncio
import itertools
import uuid
from contextlib import closing

import aiokafka
import confluent_kafka
import kafka
import pytest
from confluent_kafka import KafkaError

import confluent
import test_aiokafka
import test_kafka_python
from support import (
    CODECS,
    COMPACT,
    PATIENCE_SEC,
    Driver,
    batches,
    create,
    eventually,
    java_driver,
    record,
    send,
)
from test_kcat import FORMAT, kcat

# Each letter is a record's key, and a capital is a tombstone. Whole batches go, as do the first,
# the middle and the last of a batch. In the second, the last batch is left, but not its end.
BATCHES = ["ab", "acdefg", "aa", "adgz", "BZ"]
ENDS_IN_A_BATCH = ["ab", "acdefg", "aa", "adgzBZ"]
END = 16
SURVIVORS = {3: "c", 5: "e", 6: "f", 10: "a", 11: "d", 12: "g"}
# The start, and the gaps in a batch, between batches, and at the end.
STARTS = [0, 4, 7, 13, 15]
CASES = {codec: (codec, BATCHES) for codec in CODECS} | {"ending": ("gzip", ENDS_IN_A_BATCH)}


def write(codec, keys_by_batch):
    topic, offsets = f"tests.{uuid.uuid4().hex}", itertools.count()
    create(topic, config=COMPACT | {"delete.retention.ms": "0"})
    settings = {"compression.type": codec, "linger.ms": 1000, "enable.idempotence": codec != "none"}
    for keys in keys_by_batch:
        messages = [
            {"key": key.lower(), "value": record(offset).value if key.islower() else None}
            for key, offset in zip(keys, offsets, strict=False)
        ]
        assert not any(report.error() for report in send(topic, messages, settings))
    return topic


@pytest.fixture(scope="module")
def cleaned():
    """A topic for each case, and one that may be added to."""
    topics = {name: write(*case) for name, case in (CASES | {"spare": CASES["none"]}).items()}

    def is_clean(topic):
        return sum(batch.count for batch in batches(topic)) == len(SURVIVORS)

    eventually(lambda: all(map(is_clean, topics.values())))
    return topics


def lines_from(start):
    left = [(offset, key) for offset, key in SURVIVORS.items() if offset >= start]
    return [f"{offset}:{key}:{record(offset).value.decode()}" for offset, key in left]


def line_of(offset, key, value):
    return f"{offset}:{key.decode()}:{value.decode()}"


def starts_in(case):
    """Where a read starts has nothing to do with the codec."""
    return STARTS if case in ("none", "ending") else STARTS[:1]


@pytest.mark.parametrize("case", CASES)
def test_what_is_left_of_a_batch_keeps_its_offset_and_its_codec(case, cleaned):
    codec, _ = CASES[case]
    left = [(each.offset, each.count, each.codec) for each in batches(cleaned[case]) if each.count]
    assert left == [(2, 3, codec), (10, 3, codec)]


@pytest.mark.parametrize("case", CASES)
def test_confluent_kafka_reads_to_the_end(case, cleaned, group):
    settings = {"enable.partition.eof": True, "check.crcs": True, "fetch.wait.max.ms": 10}
    with closing(confluent.consumer_of(group, settings)) as consumer:
        for start in starts_in(case):
            consumer.assign([confluent_kafka.TopicPartition(cleaned[case], 0, start)])
            lines = []
            while not (message := consumer.poll(PATIENCE_SEC)).error():
                lines.append(line_of(message.offset(), message.key(), message.value()))
            assert lines == lines_from(start)
            assert (message.error().code(), message.offset()) == (KafkaError._PARTITION_EOF, END)


@pytest.mark.parametrize("case", CASES)
def test_kcat_reads_to_the_end(case, cleaned):
    flags = f"-C -t {cleaned[case]} {FORMAT} -e -X check.crcs=true -X fetch.wait.max.ms=10"
    for start in starts_in(case):
        assert kcat(f"{flags} -o {start}") == lines_from(start)


@pytest.mark.parametrize("case", CASES)
def test_kafka_python_reads_to_the_end(case, cleaned):
    partition, lines = kafka.TopicPartition(cleaned[case], 0), []

    def is_at_the_end():
        found = consumer.poll(10).get(partition, [])
        lines.extend(line_of(each.offset, each.key, each.value) for each in found)
        return consumer.position(partition) == END

    with test_kafka_python.consumer_of(fetch_max_wait_ms=10) as consumer:
        consumer.assign([partition])
        for start in starts_in(case):
            consumer.seek(partition, start)
            eventually(is_at_the_end)
            assert lines == lines_from(start)
            lines.clear()


@pytest.mark.parametrize("case", CASES)
@test_aiokafka.asynchronous
async def test_aiokafka_reads_to_the_end(case, cleaned):
    partition = aiokafka.TopicPartition(cleaned[case], 0)
    async with test_aiokafka.consumer_of(fetch_max_wait_ms=10) as consumer:
        consumer.assign([partition])
        for start in starts_in(case):
            consumer.seek(partition, start)
            lines = []
            while await consumer.position(partition) != END:
                found = (await consumer.getmany()).get(partition, [])
                lines += [line_of(each.offset, each.key, each.value) for each in found]
                await asyncio.sleep(0.01)
            assert lines == lines_from(start)


def survivors_from(start):
    return ",".join(f"{offset}:{key}" for offset, key in SURVIVORS.items() if offset >= start)


@pytest.fixture(scope="module")
def java(tmp_path_factory):
    with closing(java_driver(tmp_path_factory.mktemp("java"))) as driver:
        yield driver


@pytest.mark.parametrize("case", CASES)
def test_java_reads_to_the_end(case, cleaned, java):
    for start in starts_in(case):
        java("readsToTheEnd", cleaned[case], start, END, f"[{survivors_from(start)}]")


def test_kafkajs_reads_what_is_left_and_what_comes_after_the_gap_at_the_end(cleaned, group):
    with closing(Driver("node", "scenarios.js")) as kafkajs:
        for case in ("gzip", "ending"):
            kafkajs("readsWhatIsLeft", cleaned[case], f"{group}-{case}", survivors_from(0))
        kafkajs("readsWhatIsLeft", cleaned["spare"], group, survivors_from(0), END)
