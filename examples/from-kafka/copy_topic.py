"""Copies a topic that is no longer written to an empty one of the same name on another broker.

Usage: copy_topic.py OLD_BROKER NEW_BROKER TOPIC

Each record keeps its partition, key, headers and timestamp. It does not resume: after a failure,
delete the new topic and create it again. For TLS or SASL, add to the two clients' settings.
"""

import sys

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)

TIMEOUT_SEC = 30


def partitions_of(client, topic):
    metadata = client.list_topics(topic, TIMEOUT_SEC).topics[topic]
    if metadata.error:
        raise KafkaException(metadata.error)
    return set(metadata.partitions)


def records_of(consumer, topic):
    unfinished = partitions_of(consumer, topic)
    consumer.assign(
        [TopicPartition(topic, each, OFFSET_BEGINNING) for each in unfinished]
    )
    while unfinished:
        record = consumer.poll(TIMEOUT_SEC)
        if record is None:
            sys.exit("the old broker has stopped answering")
        elif not record.error():
            yield record
        elif record.error().code() == KafkaError._PARTITION_EOF:
            unfinished.discard(record.partition())
        else:
            raise KafkaException(record.error())


def raise_on_failure(error, _record):
    if error:
        raise KafkaException(error)


def copy(old, new, topic):
    consumer = Consumer(
        {
            "bootstrap.servers": old,
            "group.id": "copy-topic",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
        }
    )
    producer = Producer(
        {
            "bootstrap.servers": new,
            "enable.idempotence": True,
            "on_delivery": raise_on_failure,
        }
    )
    if partitions_of(consumer, topic) != partitions_of(producer, topic):
        sys.exit("the two topics must have the same number of partitions")

    count = 0
    for count, record in enumerate(records_of(consumer, topic), start=1):
        producer.produce(
            topic,
            record.value(),
            record.key(),
            partition=record.partition(),
            timestamp=record.timestamp()[1],
            headers=record.headers(),
        )
        # A thousand records of librdkafka's largest default size fit in its queue.
        if count % 1000 == 0:
            producer.flush()
    producer.flush()
    consumer.close()
    return count


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    print(f"copied {copy(*sys.argv[1:])} records")
