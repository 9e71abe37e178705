"""Members with `group.protocol=consumer` keep their shares while their node is killed.

This prints `ready`, and waits for a line that says that the node is back.
"""

from contextlib import closing

from confluent import Team
from support import admin, create
from test_consumer_protocol import PROTOCOL

PARTITIONS = 4


def histories(members):
    return [(each.consumer.memberid(), each.rebalances, len(each.revoked)) for each in members]


create("orders", PARTITIONS)
with closing(Team("orders", "billing", PROTOCOL | {"reconnect.backoff.max.ms": 200})) as team:
    members = [team.join(), team.join()]
    team.settle(PARTITIONS)
    team.assert_each_reads_its_share(PARTITIONS)
    before = histories(members)
    input("ready\n")
    # The admin client of librdkafka does not always come back from losing its only broker.
    admin.cache_clear()

    team.assert_each_reads_its_share(PARTITIONS)
    assert histories(members) == before, (histories(members), before)
    # A newcomer is given a partition only once the heartbeats of the others have been answered.
    revoked = sum(len(each.revoked) for each in members)
    team.join()
    team.settle(PARTITIONS)
    assert sum(len(each.revoked) for each in members) == revoked + 1
    team.assert_each_reads_its_share(PARTITIONS)
