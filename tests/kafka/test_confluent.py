"""confluent-kafka, which is librdkafka. These also run against one node of a cluster."""

import time
from contextlib import closing

import pytest
from confluent_kafka import (
    TIMESTAMP_LOG_APPEND_TIME,
    ConsumerGroupState,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)

from confluent import EARLIEST, Team, configs, consumer_of, contents, groups, refusal, take
from support import (
    BOOTSTRAP,
    CODECS,
    COMPACT,
    COUNT,
    EVERY_OFFSET,
    PATIENCE_SEC,
    PAUSE,
    RECORDS,
    TUNING,
    admin,
    assert_only_commits_count,
    assert_stored_idempotently,
    assert_stored_with,
    committed,
    create,
    eventually,
    fill,
    only,
    send,
    stored_count,
    topics,
)


def offset_of(topic, spec):
    return only(admin().list_offsets({TopicPartition(topic, 0): spec}))


@pytest.fixture
def team(topic, group):
    with closing(Team(topic, group)) as team:
        yield team


@pytest.mark.parametrize("codec", CODECS)
def test_a_group_resumes_at_its_commit_in_records_produced_with(codec, topic, group):
    assert fill(topic, {"compression.type": codec}) == EVERY_OFFSET
    assert_stored_with(topic, codec)
    with closing(consumer_of(group, EARLIEST)) as consumer:
        consumer.subscribe([topic])
        assert contents(take(consumer, PAUSE)) == RECORDS[:PAUSE]
        consumer.commit(asynchronous=False)
    assert committed(group) == {0: PAUSE}
    with closing(consumer_of(group)) as consumer:
        consumer.subscribe([topic])
        rest = take(consumer, COUNT - PAUSE)
    assert contents(rest) == RECORDS[PAUSE:]
    assert [message.offset() for message in rest] == EVERY_OFFSET[PAUSE:]
    assert committed(group) == {0: COUNT}


@pytest.mark.parametrize("acks", ["0", "1", "all"])
def test_records_are_stored_with_acks(acks, topic):
    offsets = fill(topic, {"acks": acks, "batch.num.messages": 2})
    assert acks == "0" or offsets == EVERY_OFFSET
    eventually(lambda: stored_count(topic) == COUNT)


def test_an_idempotent_producer_keeps_its_order_with_batches_in_flight(topic):
    settings = {"enable.idempotence": True, "batch.num.messages": 5}
    reports = send(topic, [{"value": str(number)} for number in range(500)], settings)
    assert [(int(each.value()), each.offset()) for each in reports] == [(n, n) for n in range(500)]
    assert_stored_idempotently(topic, 500)


def test_a_producer_creates_a_topic_and_a_consumer_does_not(topic, group):
    with closing(consumer_of(group)) as consumer:
        consumer.subscribe([topic])
        assert consumer.poll(PATIENCE_SEC).error().code() == KafkaError.UNKNOWN_TOPIC_OR_PART
    assert topic not in topics()
    producer = Producer({"bootstrap.servers": BOOTSTRAP})
    producer.produce(topic, "v")
    assert producer.flush(PATIENCE_SEC) == 0
    assert list(eventually(lambda: topics().get(topic)).partitions) == [0]
    assert stored_count(topic) == 1


def test_a_record_larger_than_the_fetch_limit_still_arrives(topic, group):
    values = [bytes([number]) * 100_000 for number in range(3)]
    send(topic, [{"value": value} for value in values], {"batch.num.messages": 1})
    limits = {"message.max.bytes": 1000, "fetch.max.bytes": 1000, "max.partition.fetch.bytes": 1000}
    with closing(consumer_of(group, limits | {"check.crcs": True})) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        assert [message.value() for message in take(consumer, 3)] == values


@pytest.mark.parametrize("assignor", ["range", "roundrobin"])
def test_an_eager_rebalance_moves_positions_with_the_partitions(assignor, topic, team):
    create(topic, 4)
    settings = {"partition.assignment.strategy": assignor}
    first = team.join(settings)
    team.settle(4)
    team.assert_each_reads_its_share(4)
    team.join(settings)
    team.settle(4)
    assert sorted(first.revoked) == [0, 1, 2, 3]
    team.assert_each_reads_its_share(4)
    team.leave(first)
    team.settle(4)
    team.assert_each_reads_its_share(4)


def test_a_cooperative_rebalance_takes_only_the_partitions_that_move(topic, team):
    create(topic, 6)
    settings = {"partition.assignment.strategy": "cooperative-sticky"}
    for _ in range(3):
        team.join(settings)
        team.settle(6)
        team.assert_each_reads_its_share(6)
    assert [len(member.revoked) for member in team.members] == [4, 1, 0]


def test_a_spare_member_gets_nothing_until_another_leaves(topic, team):
    create(topic, 2)
    for _ in range(3):
        team.join()
    team.settle(2)
    team.poll_until(lambda: all(member.rebalances for member in team.members))
    team.assert_each_reads_its_share(2)
    team.leave(next(member for member in team.members if member.held))
    team.settle(2)
    team.assert_each_reads_its_share(2)


def test_static_members_restart_without_a_rebalance(topic, team):
    create(topic, 4)
    for name in ("leader", "follower"):
        team.join({"group.instance.id": name})
        team.settle(4)
    for name in ("leader", "follower"):
        restarting, other = team.members
        before = (set(restarting.held), other.rebalances, len(other.revoked))
        team.leave(restarting)
        restarted = team.join({"group.instance.id": name})
        team.settle(4)
        team.assert_each_reads_its_share(4)
        assert (restarted.held, other.rebalances, len(other.revoked)) == before


def test_a_static_member_is_fenced_by_another_of_its_name(topic, team):
    create(topic)
    old = team.join({"group.instance.id": "one"})
    team.settle(1)
    new = team.join({"group.instance.id": "one"})
    team.poll_until(lambda: old.messages and new.held)
    assert "fenced" in old.messages[0].error().str()


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_offsets_are_found_by_time_inside_a_batch(codec, topic, group):
    times_ms = [1000, 2000, 5000, 3000]
    messages = [{"value": RECORDS[0].value, "timestamp": time_ms} for time_ms in times_ms]
    send(topic, messages, {"compression.type": codec, "linger.ms": 1000})
    with closing(consumer_of(group)) as consumer:
        for time_ms, offset in [(1, 0), (2000, 1), (2001, 2), (3000, 2), (5001, -1)]:
            asked = [TopicPartition(topic, 0, time_ms)]
            assert consumer.offsets_for_times(asked, PATIENCE_SEC)[0].offset == offset, time_ms
        assert consumer.get_watermark_offsets(TopicPartition(topic, 0), PATIENCE_SEC) == (0, 4)
    newest = offset_of(topic, OffsetSpec.max_timestamp())
    assert (newest.offset, newest.timestamp) == (2, 5000)


def retention(topic):
    found = configs(topic)
    return found["retention.ms"], found["retention.bytes"]


def alter(topic, operation, name, value=None):
    entry = ConfigEntry(name, value, incremental_operation=operation)
    resource = ConfigResource("topic", topic, incremental_configs=[entry])
    return admin().incremental_alter_configs([resource])


def test_a_topic_is_created_as_for_a_real_kafka_then_grown_and_deleted(topic):
    new = NewTopic(topic, 2, replication_factor=3, config=TUNING)
    only(admin().create_topics([new], validate_only=True))
    assert topic not in topics()
    only(admin().create_topics([new]))
    assert refusal(admin().create_topics([new])).code() == KafkaError.TOPIC_ALREADY_EXISTS
    assert TUNING.items() <= configs(topic).items()

    only(admin().create_partitions([NewPartitions(topic, 5)]))
    eventually(lambda: len(topics()[topic].partitions) == 5)
    shrunk = admin().create_partitions([NewPartitions(topic, 3)])
    assert refusal(shrunk).code() == KafkaError.INVALID_PARTITIONS
    assert fill(topic, partition=4) == EVERY_OFFSET

    only(admin().delete_topics([topic]))
    eventually(lambda: topic not in topics())
    assert refusal(admin().delete_topics([topic])).code() == KafkaError.UNKNOWN_TOPIC_OR_PART


def test_a_topic_made_again_has_a_new_id_and_starts_at_zero(topic):
    ids = set()
    for _ in range(2):
        create(topic)
        assert fill(topic) == EVERY_OFFSET
        ids.add(str(only(admin().describe_topics(TopicCollection([topic]))).topic_id))
        only(admin().delete_topics([topic]))
    assert len(ids) == 2


def test_an_idempotent_producer_carries_on_where_it_is_no_longer_known(topic):
    """To a partition, a producer whose state has expired is like one from before it was made."""
    create(topic)
    producer = Producer({"bootstrap.servers": BOOTSTRAP, "enable.idempotence": True})
    reports = []
    for _ in range(2):
        for _ in range(7):
            producer.produce(topic, "x", on_delivery=lambda *report: reports.append(report))
        assert producer.flush(PATIENCE_SEC) == 0
        only(admin().delete_topics([topic]))
        create(topic)
        producer.list_topics(topic, PATIENCE_SEC)
    assert [(error, sent.offset()) for error, sent in reports] == [(None, n) for n in range(7)] * 2


def test_deleted_records_are_out_of_range(topic, group):
    fill(topic)
    assert only(admin().delete_records([TopicPartition(topic, 0, PAUSE)])).low_watermark == PAUSE
    assert offset_of(topic, OffsetSpec.earliest()).offset == PAUSE
    assert offset_of(topic, OffsetSpec.latest()).offset == COUNT
    beyond = admin().delete_records([TopicPartition(topic, 0, COUNT + 1)])
    assert refusal(beyond).code() == KafkaError.OFFSET_OUT_OF_RANGE
    with closing(consumer_of(group, EARLIEST)) as consumer:
        consumer.assign([TopicPartition(topic, 0, PAUSE - 1)])
        assert contents(take(consumer, COUNT - PAUSE)) == RECORDS[PAUSE:]


@pytest.mark.filterwarnings("ignore:alter_configs has been deprecated")
def test_retention_is_described_and_altered(topic):
    only(admin().create_topics([NewTopic(topic, 1, config={"retention.ms": "3600000"})]))
    assert retention(topic) == ("3600000", "-1")
    only(alter(topic, AlterConfigOpType.SET, "retention.bytes", "1000000"))
    eventually(lambda: retention(topic) == ("3600000", "1000000"))
    only(alter(topic, AlterConfigOpType.DELETE, "retention.ms"))
    eventually(lambda: retention(topic) == ("-1", "1000000"))
    # The older call puts whatever it does not name back to the default.
    whole = ConfigResource("topic", topic, set_config={"retention.ms": "7200000", **TUNING})
    only(admin().alter_configs([whole]))
    eventually(lambda: retention(topic) == ("7200000", "-1"))
    invalid = alter(topic, AlterConfigOpType.SET, "retention.ms", "soon")
    assert refusal(invalid).code() == KafkaError.INVALID_CONFIG


def test_the_cluster_is_described():
    cluster = admin().describe_cluster().result(PATIENCE_SEC)
    assert cluster.cluster_id
    assert BOOTSTRAP in [f"{node.host}:{node.port}" for node in cluster.nodes]
    assert cluster.controller.id in [node.id for node in cluster.nodes]


def move(group, topic, offset):
    wanted = ConsumerGroupTopicPartitions(group, [TopicPartition(topic, 0, offset)])
    (result,) = only(admin().alter_consumer_group_offsets([wanted])).topic_partitions
    return result.error


def test_a_group_is_described_and_can_be_changed_only_when_empty(topic, group, team):
    create(topic)
    member = team.join({"client.id": "reader"})
    team.settle(1)
    team.assert_each_reads_its_share(1)
    found = only(admin().describe_consumer_groups([group]))
    assert (found.state, found.partition_assignor) == (ConsumerGroupState.STABLE, "range")
    assert [each.client_id for each in found.members] == ["reader"]
    assert group in groups(states={ConsumerGroupState.STABLE})
    assert group not in groups(states={ConsumerGroupState.EMPTY})
    assert refusal(admin().delete_consumer_groups([group])).code() == KafkaError.NON_EMPTY_GROUP
    assert move(group, topic, 0).code() == KafkaError.UNKNOWN_MEMBER_ID

    team.leave(member)
    eventually(lambda: group in groups(states={ConsumerGroupState.EMPTY}))
    assert committed(group) == {0: 1}
    only(admin().delete_consumer_groups([group]))
    assert group not in groups()
    assert committed(group) == {}
    assert refusal(admin().delete_consumer_groups([group])).code() == KafkaError.GROUP_ID_NOT_FOUND


def test_a_consumer_starts_where_an_admin_put_its_group(topic, group):
    fill(topic)
    assert move(group, topic, PAUSE) is None
    with closing(consumer_of(group)) as consumer:
        consumer.subscribe([topic])
        assert contents(take(consumer, 1)) == [RECORDS[PAUSE]]


def transactional(name):
    producer = Producer({"bootstrap.servers": BOOTSTRAP, "transactional.id": name})
    producer.list_topics(name, PATIENCE_SEC)
    producer.init_transactions(PATIENCE_SEC)
    return producer


def test_transactions_commit_abort_and_are_fenced(topic, group):
    def begin(producer, value, offset=None):
        producer.begin_transaction()
        producer.produce(topic, value)
        assert producer.flush(PATIENCE_SEC) == 0
        if offset:
            offsets, member = [TopicPartition(topic, 0, offset)], consumer.consumer_group_metadata()
            producer.send_offsets_to_transaction(offsets, member, PATIENCE_SEC)
        return producer

    create(topic)
    with closing(consumer_of(group, {"enable.auto.commit": False})) as consumer:
        first = transactional(topic)
        begin(first, "committed", 1).commit_transaction(PATIENCE_SEC)
        begin(first, "aborted", 2).abort_transaction(PATIENCE_SEC)
        begin(first, "fenced")
        begin(transactional(topic), "last").commit_transaction(PATIENCE_SEC)
        with pytest.raises(KafkaException) as raised:
            first.commit_transaction(PATIENCE_SEC)
        assert raised.value.args[0].code() == KafkaError._FENCED
        consumer.assign([TopicPartition(topic, 0, 0)])
        assert [each.value() for each in take(consumer, 2)] == [b"committed", b"last"]
    assert_only_commits_count(topic, group)


def set_on(topic):
    """The configs whose source is the topic. All others are defaults."""
    found = only(admin().describe_configs([ConfigResource("topic", topic)])).values()
    own = [each for each in found if not each.is_default]
    assert {ConfigSource(each.source) for each in own} <= {ConfigSource.DYNAMIC_TOPIC_CONFIG}
    return {each.name: each.value for each in own}


def test_configs_are_given_back_as_they_were_set_even_to_their_defaults(topic):
    wanted = TUNING | COMPACT | {"min.cleanable.dirty.ratio": "0.50", "retention.ms": "-1"}
    create(topic, config=wanted)
    assert set_on(topic) == wanted
    assert configs(topic)["delete.retention.ms"] == "86400000"


def test_configs_are_set_deleted_appended_to_and_subtracted_from(topic):
    create(topic)
    policy, lag = "cleanup.policy", "min.compaction.lag.ms"
    for operation, name, value, expected in [
        (AlterConfigOpType.APPEND, policy, "compact", {policy: "delete,compact"}),
        (AlterConfigOpType.SUBTRACT, policy, "delete", {policy: "compact"}),
        (AlterConfigOpType.SET, lag, "1000", {policy: "compact", lag: "1000"}),
        (AlterConfigOpType.DELETE, policy, None, {lag: "1000"}),
    ]:
        only(alter(topic, operation, name, value))
        eventually(lambda expected=expected: set_on(topic) == expected)
    not_a_list = alter(topic, AlterConfigOpType.APPEND, lag, "1")
    assert refusal(not_a_list).code() == KafkaError.INVALID_CONFIG


@pytest.mark.parametrize(
    ("name", "value"),
    [("cleanup.policy", "shred"), ("min.cleanable.dirty.ratio", "2"), ("no.such.config", "1")],
)
def test_a_bad_config_is_refused_by_name(name, value, topic):
    at_creation = refusal(admin().create_topics([NewTopic(topic, 1, config={name: value})]))
    create(topic)
    for error in (at_creation, refusal(alter(topic, AlterConfigOpType.SET, name, value))):
        assert error.code() == KafkaError.INVALID_CONFIG
        assert name in error.str()
    assert set_on(topic) == {}


def test_a_record_with_no_key_is_refused_by_a_compacted_topic_with_its_batch(topic):
    create(topic, config=COMPACT)
    # librdkafka tells the records apart only if several are at fault.
    messages = [{"value": "v"}, {"key": "k", "value": "v"}, {"value": "v"}]
    codes = [each.error().code() for each in send(topic, messages, {"linger.ms": 1000})]
    guilty, innocent = KafkaError.INVALID_RECORD, KafkaError._INVALID_DIFFERENT_RECORD
    assert codes == [guilty, innocent, guilty]
    assert fill(topic) == EVERY_OFFSET


def test_a_batch_over_max_message_bytes_is_refused(topic):
    create(topic, config={"max.message.bytes": "1000"})
    messages = [{"value": "v" * size} for size in (1000, 900)]
    large, small = send(topic, messages, {"batch.num.messages": 1})
    assert large.error().code() == KafkaError.MSG_SIZE_TOO_LARGE
    assert (small.error(), small.offset()) == (None, 0)


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_log_append_time_replaces_the_time_of_the_producer(codec, topic, group):
    create(topic, config={"message.timestamp.type": "LogAppendTime"})
    before_ms = int(time.time() * 1000)
    messages = [{"value": RECORDS[0].value, "timestamp": time_ms} for time_ms in (1000, 2000)]
    reports = send(topic, messages, {"compression.type": codec, "linger.ms": 1000})
    ((kind, time_ms),) = {each.timestamp() for each in reports}
    assert kind == TIMESTAMP_LOG_APPEND_TIME and time_ms >= before_ms
    with closing(consumer_of(group, {"check.crcs": True})) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        assert [each.timestamp() for each in take(consumer, 2)] == [(kind, time_ms)] * 2
    assert offset_of(topic, OffsetSpec.for_timestamp(before_ms)).offset == 0
