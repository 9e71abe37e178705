"""A record is the same record over Kafka, Pico and Durable Streams."""

import base64
import json
import os
import select
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from confluent_kafka import (
    TIMESTAMP_CREATE_TIME,
    TIMESTAMP_LOG_APPEND_TIME,
    Consumer,
    KafkaError,
    TopicPartition,
)
from confluent_kafka.admin import ConfigResource, NewTopic

from support import (
    BOOTSTRAP,
    CODECS,
    COUNT,
    EVERY_OFFSET,
    PATIENCE_SEC,
    PAUSE,
    RECORDS,
    Record,
    admin,
    batches,
    create,
    fill,
    only,
    send,
    topics,
)

URL = os.environ["PICO_URL"]
JSON = {"Content-Type": "application/json"}
# `flush` ends the wait, so all that was produced leaves as one batch.
ONE_BATCH = {"linger.ms": 10_000}
# Null and empty differ in every position, and header names repeat.
AWKWARD = [
    Record(b"key", b"value", [("a", b"1"), ("b", b"2"), ("a", b"3")]),
    Record(None, b"no key", []),
    Record(b"tombstone", None, []),
    Record(b"", b"", [("empty", b""), ("null", None)]),
    Record(b"\xff\x00", b"\x00\xfe\xff", [("größe", b"\x80")]),
]


def http(method, topic, query="", body=None, headers=None, prefix=""):
    """Returns the headers and the body of a successful reply."""
    url = f"{URL}{prefix}/{topic.replace('.', '/')}?{query}"
    request = urllib.request.Request(url, body, headers or {}, method=method)
    with urllib.request.urlopen(request, timeout=PATIENCE_SEC) as reply:
        return reply.headers, reply.read()


def encoded(field, value):
    return {field: None} if value is None else {f"{field}_b64": base64.b64encode(value).decode()}


def decoded(holder, field):
    if f"{field}_b64" in holder:
        return base64.b64decode(holder[f"{field}_b64"])
    return None if holder.get(field) is None else holder[field].encode()


def append(topic, records, query=""):
    def as_json(key, value, headers):
        headers = [{"name": name} | encoded("value", each) for name, each in headers]
        return encoded("key", key) | encoded("body", value) | {"headers": headers}

    body = json.dumps({"records": [as_json(*each) for each in records]}).encode()
    return http("POST", topic, query, body, {"Content-Type": "application/vnd.picomq.batch+json"})[
        0
    ]


def read(topic, query=""):
    """The offset, timestamp and record of each record of a page."""

    def as_record(each):
        headers = [(header["name"], decoded(header, "value")) for header in each.get("headers", [])]
        return Record(decoded(each, "key"), decoded(each, "body"), headers)

    page = json.loads(http("GET", topic, query)[1])
    return [(each["seq"], each["timestamp"], as_record(each)) for each in page]


def consume(topic, count, offset=0, timestamp_type=None):
    """The same as `read`, over Kafka."""
    settings = {"group.id": "unused", "enable.auto.commit": False, "fetch.wait.max.ms": 50}
    consumer = Consumer({"bootstrap.servers": BOOTSTRAP, "check.crcs": True, **settings})
    with closing(consumer):
        consumer.assign([TopicPartition(topic, 0, offset)])
        messages = consumer.consume(count, PATIENCE_SEC)
    assert [message.error() for message in messages] == [None] * count
    assert timestamp_type is None or {each.timestamp()[0] for each in messages} == {timestamp_type}
    return [
        (each.offset(), each.timestamp()[1], Record(each.key(), each.value(), each.headers() or []))
        for each in messages
    ]


@pytest.mark.parametrize("codec", CODECS)
def test_what_kafka_wrote_is_read_over_http(codec, topic):
    # Timestamps may go back within a batch. The last record makes it worth compressing.
    times_ms = [1_700_000_000_000 + delta for delta in (5, 9, 0, 70_000, 7, 8)]
    written = list(zip(range(6), times_ms, [*AWKWARD, RECORDS[0]], strict=True))
    messages = [each._asdict() | {"timestamp": time_ms} for _, time_ms, each in written]
    send(topic, messages, {"compression.type": codec, **ONE_BATCH})
    assert [batch.codec for batch in batches(topic)] == [codec]
    assert read(topic) == written
    assert consume(topic, len(written), timestamp_type=TIMESTAMP_CREATE_TIME) == written


def test_what_http_wrote_is_read_over_kafka(topic):
    http("PUT", topic)
    written = []
    for _ in range(2):
        reply = append(topic, AWKWARD)
        start, time_ms = int(reply["Pico-Start-Seq"]), int(reply["Pico-Timestamp"])
        written += [(offset, time_ms, each) for offset, each in enumerate(AWKWARD, start)]
    assert consume(topic, len(written), timestamp_type=TIMESTAMP_LOG_APPEND_TIME) == written
    assert consume(topic, len(written) - 2, offset=2) == written[2:]


def test_the_protocols_take_turns_in_one_sequence_of_offsets(topic):
    http("PUT", topic, headers={"Content-Type": "text/plain"})
    assert append(topic, RECORDS[:2])["Pico-Start-Seq"] == "0"
    assert fill(topic, {"enable.idempotence": True}) == list(range(2, COUNT + 2))
    http("POST", topic, body=b"last", headers={"Content-Type": "text/plain"}, prefix="/_ds")
    expected = [*RECORDS[:2], *RECORDS, Record(None, b"last", [])]
    over_http = read(topic)
    assert [(offset, each) for offset, _, each in over_http] == list(enumerate(expected))
    assert consume(topic, len(expected)) == over_http
    joined = b"".join(each.value for each in expected)
    assert http("GET", topic, "offset=-1", prefix="/_ds")[1] == joined


@pytest.mark.parametrize("codec", CODECS)
def test_an_http_read_starts_and_ends_inside_a_batch(codec, topic):
    fill(topic, {"compression.type": codec, **ONE_BATCH})
    assert [(batch.codec, batch.count) for batch in batches(topic)] == [(codec, COUNT)]
    for start in EVERY_OFFSET:
        page = [(offset, each) for offset, _, each in read(topic, f"seq={start}&count=3")]
        assert page == list(enumerate(RECORDS))[start : start + 3]
    rest = http("GET", topic, f"offset={0:016}_{PAUSE:016}", prefix="/_ds")[1]
    assert rest == b"".join(each.value for each in RECORDS[PAUSE:])


def test_kcat_wakes_on_an_http_append(topic):
    http("PUT", topic)
    append(topic, RECORDS[:1])
    # Its fetch would outlast the test's patience, so only a wake-up brings the second record.
    waits = "-X fetch.wait.max.ms=200000 -X socket.timeout.ms=300000"
    command = rf"kcat -b {BOOTSTRAP} -C -t {topic} -o 0 -u -f %o:%k\n -d protocol {waits}"
    pipe = subprocess.PIPE
    with subprocess.Popen(command.split(), stdout=pipe, stderr=pipe, bufsize=0) as kcat:

        def line(output):
            assert select.select([output], [], [], PATIENCE_SEC)[0]
            text = output.readline()
            assert text, "kcat has exited"
            return text

        try:
            assert line(kcat.stdout) == b"0:key-0\n"
            fetches = 0
            while fetches < 2:
                fetches += b"Sent FetchRequest" in line(kcat.stderr)
            append(topic, RECORDS[1:2])
            assert line(kcat.stdout) == b"1:key-1\n"
        finally:
            kcat.kill()


def test_a_long_poll_gets_what_kafka_produces(topic):
    create(topic)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(read, topic, "seq=0&live=long-poll")
        fill(topic, ONE_BATCH)
        assert [each for _, _, each in waiting.result()] == RECORDS


@pytest.mark.parametrize("codec", CODECS)
def test_a_json_stream_takes_only_json(codec, topic):
    http("PUT", topic, headers=JSON)
    settings = {"compression.type": codec, **ONE_BATCH}
    valid = {"text": "." * 200}
    refused = send(topic, [{"value": json.dumps(valid)}, {"value": "not json"}], settings)
    assert [each.error().code() for each in refused] == [KafkaError.INVALID_RECORD] * 2
    accepted = send(topic, [{"value": json.dumps(valid)}, {"value": "[1]"}], settings)
    assert [each.offset() for each in accepted] == [0, 1]
    assert json.loads(http("GET", topic, "offset=-1", prefix="/_ds")[1]) == [valid, [1]]
    assert send(topic, [{"key": "tombstone"}], settings)[0].offset() == 2


def test_each_element_of_a_json_array_is_a_kafka_record(topic):
    http("PUT", topic, headers=JSON, prefix="/_ds")
    http("POST", topic, body=b'[{"a":1},[2],"three"]', headers=JSON, prefix="/_ds")
    assert [json.loads(each.value) for _, _, each in consume(topic, 3)] == [{"a": 1}, [2], "three"]


def test_a_closed_stream_can_be_consumed_but_not_produced_to(topic):
    fill(topic)
    http("POST", topic, headers={"Pico-Closed": "true"})
    (report,) = send(topic, [{"value": "late"}])
    assert report.error().code() == KafkaError.POLICY_VIOLATION
    assert http("HEAD", topic)[0]["Pico-Next-Seq"] == str(COUNT)
    assert [each for _, _, each in consume(topic, COUNT)] == RECORDS


def test_a_key_goes_to_the_same_partition_over_both(topic):
    create(topic, 5)
    # This is the Java client's partitioner.
    fill(topic, {"partitioner": "murmur2_random"})
    for each in RECORDS:
        http("POST", topic, body=b"v", headers={"Pico-Key": each.key.decode()})
    for partition in range(5):
        keys = [each.key for _, _, each in read(topic, f"partition={partition}")]
        assert keys and keys[: len(keys) // 2] == keys[len(keys) // 2 :]


def test_settings_and_deletion_are_shared(topic):
    only(admin().create_topics([NewTopic(topic, 3, config={"retention.ms": "3600000"})]))
    head = http("HEAD", topic)[0]
    shown = [head[f"Pico-{name}"] for name in ("Kafka-Topic", "Partitions", "Retention-Ms")]
    assert shown == [topic, "3", "3600000"]
    http("DELETE", topic)
    assert topic not in topics()

    http("PUT", topic, headers={"Pico-Partitions": "2", "Pico-Retention-Bytes": "1000000"})
    assert len(topics()[topic].partitions) == 2
    configs = only(admin().describe_configs([ConfigResource("topic", topic)]))
    assert configs["retention.bytes"].value == "1000000"
