"""confluent-kafka with `group.protocol=consumer` (KIP-848), where the coordinator assigns."""

from contextlib import closing

import pytest
from confluent_kafka import ConsumerGroupState, ConsumerGroupType, KafkaError

from confluent import EARLIEST, Team, consumer_of, contents, groups, refusal, take
from support import COUNT, PATIENCE_SEC, PAUSE, RECORDS, admin, committed, create, fill, only

PROTOCOL = {"group.protocol": "consumer"}


@pytest.fixture
def team(topic, group):
    with closing(Team(topic, group, PROTOCOL)) as team:
        yield team


def test_members_share_the_partitions_and_hand_over_only_those_that_move(topic, team):
    create(topic, 4)
    first = team.join()
    team.settle(4)
    team.assert_each_reads_its_share(4)
    second = team.join()
    team.settle(4)
    assert (sorted(first.revoked), second.revoked) == (sorted(second.held), [])
    team.assert_each_reads_its_share(4)
    team.leave(first)
    team.settle(4)
    team.assert_each_reads_its_share(4)
    assert second.revoked == []


def test_a_group_resumes_at_its_commit_and_changes_protocol_when_empty(topic, group):
    fill(topic)
    steps = [(PROTOCOL, 0, 3), (PROTOCOL, 3, PAUSE), ({}, PAUSE, 12), (PROTOCOL, 12, COUNT)]
    for protocol, start, end in steps:
        with closing(consumer_of(group, EARLIEST | protocol)) as consumer:
            consumer.subscribe([topic])
            assert contents(take(consumer, end - start)) == RECORDS[start:end]
            consumer.commit(asynchronous=False)
        assert committed(group) == {0: end}


def test_a_pattern_matches_topics_that_exist_and_topics_that_come(topic, group):
    for name in ("other", "log-1"):
        fill(f"{topic}-{name}")
    with closing(consumer_of(group, EARLIEST | PROTOCOL)) as consumer:
        consumer.subscribe([f"^{topic}-log-[0-9]+"])
        assert {each.topic() for each in take(consumer, COUNT)} == {f"{topic}-log-1"}
        fill(f"{topic}-log-2")
        assert {each.topic() for each in take(consumer, COUNT)} == {f"{topic}-log-2"}
        assert len(consumer.assignment()) == 2


def test_a_static_member_keeps_its_share_through_a_restart_and_from_an_impostor(topic, team):
    create(topic, 4)
    restarting, other = (team.join({"group.instance.id": name}) for name in ("one", "two"))
    team.settle(4)
    before = (set(restarting.held), other.rebalances, len(other.revoked))
    team.leave(restarting)
    restarted = team.join({"group.instance.id": "one"})
    team.settle(4)

    impostor = team.join({"group.instance.id": "one"})
    team.poll_until(lambda: impostor.messages)
    assert "instance ID is still used" in impostor.messages[0].error().str()
    team.leave(impostor)
    team.assert_each_reads_its_share(4)
    assert (restarted.held, other.rebalances, len(other.revoked)) == before


@pytest.mark.parametrize("assignor", ["uniform", "range"])
def test_a_group_is_described_and_listed_and_deleted_only_when_empty(assignor, topic, group, team):
    create(topic, 2)
    member = team.join({"client.id": "reader", "group.remote.assignor": assignor})
    team.settle(2)
    team.assert_each_reads_its_share(2)
    found = only(admin().describe_consumer_groups([group]))
    assert (found.type, found.partition_assignor) == (ConsumerGroupType.CONSUMER, assignor)
    (described,) = found.members
    assert (described.client_id, described.member_id) == ("reader", member.consumer.memberid())
    target = described.target_assignment.topic_partitions
    assert [(each.topic, each.partition) for each in target] == [(topic, 0), (topic, 1)]
    assert group in groups(types={ConsumerGroupType.CONSUMER}, states={ConsumerGroupState.STABLE})
    assert group not in groups(types={ConsumerGroupType.CLASSIC})
    assert refusal(admin().delete_consumer_groups([group])).code() == KafkaError.NON_EMPTY_GROUP

    team.leave(member)
    assert group in groups(states={ConsumerGroupState.EMPTY})
    only(admin().delete_consumer_groups([group]))
    assert group not in groups()


def test_an_unknown_assignor_is_refused(topic, group):
    create(topic)
    with closing(consumer_of(group, PROTOCOL | {"group.remote.assignor": "fair"})) as consumer:
        consumer.subscribe([topic])
        assert "assignor" in consumer.poll(PATIENCE_SEC).error().str()
