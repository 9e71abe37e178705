"""Quix Streams, through word_count.py. The node must clean within seconds."""

import json
import shutil
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from kafka import KafkaAdminClient
from kafka.admin import MemberToRemove

from confluent import EARLIEST, configs, consumer_of, take
from support import BOOTSTRAP, admin, batches, create, eventually, only, send, topics

PYTHON = Path(sys.prefix).with_name("quix") / "bin/python"
APP = Path(__file__).with_name("word_count.py")
WORDS = ["ash", "birch", "cedar", "elm", "fir", "oak"]
PARTITIONS = 2


@contextmanager
def run_and_killed(folder, *arguments):
    app = subprocess.Popen([PYTHON, APP, BOOTSTRAP, *arguments], cwd=folder)
    try:
        yield
        assert app.poll() is None
    finally:
        app.kill()
        app.wait()


def committed_total(group):
    found = only(admin().list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)]))
    return sum(each.offset for each in found.topic_partitions)


def stored_total(topic):
    return sum(batch.count for each in range(PARTITIONS) for batch in batches(topic, each))


def remove_the_dead_member(group):
    """Otherwise its successor would wait for the 45 seconds of its session."""
    (member,) = only(admin().describe_consumer_groups([group])).members
    with closing(KafkaAdminClient(bootstrap_servers=BOOTSTRAP)) as client:
        client.remove_group_members(group, [MemberToRemove(member_id=member.member_id)])


def test_a_killed_app_recovers_its_state_from_its_cleaned_changelog(topic, group, tmp_path):
    counts = f"{topic}-counts"
    create(topic, PARTITIONS)

    def assert_each_word_is_counted_to(count):
        send(topic, [{"value": json.dumps({"word": word})} for word in WORDS])
        eventually(lambda: counts in topics())
        if not reader.assignment():
            reader.subscribe([counts])
        found = [json.loads(message.value()) for message in take(reader, len(WORDS))]
        assert {each["word"]: each["count"] for each in found} == dict.fromkeys(WORDS, count)

    with closing(consumer_of(f"{group}-reader", EARLIEST)) as reader:
        with run_and_killed(tmp_path, group, topic, counts):
            for count in (1, 2):
                assert_each_word_is_counted_to(count)
                # A checkpoint has each word twice: as it came, and as it was repartitioned.
                eventually(lambda count=count: committed_total(group) == 2 * count * len(WORDS))
        shutil.rmtree(tmp_path / "state")
        remove_the_dead_member(group)

        (changelog,) = [name for name in topics() if name.startswith(f"changelog__{group}")]
        assert configs(changelog)["cleanup.policy"] == "compact"
        eventually(lambda: stored_total(changelog) == len(WORDS))
        with run_and_killed(tmp_path, group, topic, counts):
            assert_each_word_is_counted_to(3)


def test_an_exactly_once_app_that_is_killed_in_its_transactions_counts_exactly(
    topic, group, tmp_path
):
    counts, half = f"{topic}-counts", len(WORDS) // 2
    create(topic, PARTITIONS)
    create(counts, PARTITIONS)
    arguments = (tmp_path, group, topic, counts, str(len(WORDS)))

    def say(words):
        send(topic, [{"key": word, "value": json.dumps({"word": word})} for word in words])

    def assert_counted(consumer, words, count):
        found = [json.loads(message.value()) for message in take(consumer, len(words))]
        assert {each["word"]: each["count"] for each in found} == dict.fromkeys(words, count)

    def reader_of(isolation):
        consumer = consumer_of(f"{group}-reader", {"isolation.level": isolation})
        consumer.assign([TopicPartition(counts, each, 0) for each in range(PARTITIONS)])
        return closing(consumer)

    with reader_of("read_committed") as reader, reader_of("read_uncommitted") as peeker:
        say(WORDS[:half])
        for count in (1, 2, 3):
            with run_and_killed(*arguments):
                say(WORDS[half:])
                assert_counted(reader, WORDS, count)
                assert_counted(peeker, WORDS, count)
                eventually(lambda count=count: committed_total(group) == count * len(WORDS))
                # Half a checkpoint, which its successor must count again.
                say(WORDS[:half])
                assert_counted(peeker, WORDS[:half], count + 1)
            remove_the_dead_member(group)
            if count == 2:
                shutil.rmtree(tmp_path / "state")
                (changelog,) = [name for name in topics() if name.startswith(f"changelog__{group}")]
                # What may be left is a record for each word, and each partition's last marker.
                eventually(lambda name=changelog: stored_total(name) <= len(WORDS) + PARTITIONS)
