"""What the tests that use confluent-kafka share."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import (
    Consumer,
    KafkaException,
)
from confluent_kafka.admin import (
    ConfigResource,
)

from support import (
    BOOTSTRAP,
    PATIENCE_SEC,
    admin,
    eventually,
    is_balanced,
    only,
    send,
    shares,
)

EARLIEST = {"auto.offset.reset": "earliest"}


def consumer_of(group, settings=None):
    # A commit fails with `_NO_OFFSET` if the timer's has come just before it.
    own = {"bootstrap.servers": BOOTSTRAP, "group.id": group, "auto.commit.interval.ms": 3_600_000}
    return Consumer(own | (settings or {}))


def take(consumer, count):
    messages = consumer.consume(count, PATIENCE_SEC)
    assert [message.error() for message in messages] == [None] * count
    return messages


def contents(messages):
    return [(message.key(), message.value(), message.headers()) for message in messages]


def refusal(futures):
    with pytest.raises(KafkaException) as raised:
        only(futures)
    return raised.value.args[0]


class Member:
    """A consumer that remembers what it was given and what was taken away."""

    def __init__(self, topic, group, settings):
        self.held, self.revoked, self.rebalances, self.messages = set(), [], 0, []
        quick = {"fetch.wait.max.ms": 50}
        if settings.get("group.protocol") != "consumer":
            quick["heartbeat.interval.ms"] = 100
        self.consumer = consumer_of(group, EARLIEST | quick | settings)
        self.consumer.subscribe([topic], on_assign=self.on_assign, on_revoke=self.on_revoke)

    def on_assign(self, _, partitions):
        self.held |= {each.partition for each in partitions}
        self.rebalances += 1

    def on_revoke(self, _, partitions):
        self.held -= {each.partition for each in partitions}
        self.revoked += [each.partition for each in partitions]


class Team:
    """The members of one group, polled in turn."""

    def __init__(self, topic, group, settings=None):
        self.topic, self.group, self.settings, self.members = topic, group, settings or {}, []

    def join(self, settings=None):
        self.members.append(Member(self.topic, self.group, self.settings | (settings or {})))
        return self.members[-1]

    def leave(self, member):
        self.members.remove(member)
        member.consumer.close()

    def close(self):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda member: member.consumer.close(), self.members))

    def poll_until(self, check):
        def poll():
            for member in self.members:
                member.messages += member.consumer.consume(100, 0.001)
            return check()

        eventually(poll)

    def settle(self, partitions):
        def held():
            return [member.held for member in self.members]

        self.poll_until(lambda: is_balanced(held(), len(self.members), partitions))
        self.poll_until(lambda: is_balanced(shares(self.group), len(self.members), partitions))

    def assert_each_reads_its_share(self, partitions):
        """A new record in each partition goes to its holder, and nothing old comes again."""
        send(self.topic, [{"value": "v", "partition": each} for each in range(partitions)])
        self.poll_until(lambda: sum(len(member.messages) for member in self.members) >= partitions)
        for member in self.members:
            assert sorted(each.partition() for each in member.messages) == sorted(member.held)
            if member.held:
                member.consumer.commit(asynchronous=False)
            member.messages.clear()


def configs(topic):
    found = only(admin().describe_configs([ConfigResource("topic", topic)]))
    return {name: entry.value for name, entry in found.items()}


def groups(**filters):
    listed = admin().list_consumer_groups(**filters).result(PATIENCE_SEC)
    assert not listed.errors
    return [each.group_id for each in listed.valid]
