"""Every client over SASL_SSL, against two nodes with `--auth required` and TLS.

KAFKA_BOOTSTRAP and PICO_ADMIN_URL are node 1's, and each test's topic is on node 2. PICO_TOKEN has
every right. CA_FILE and NODE_EXTRA_CA_CERTS name the authority that signed the nodes' certificate.
"""

import base64
import json
import os
import ssl
import urllib.request
import uuid
from collections import namedtuple
from contextlib import closing

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

import confluent
import test_aiokafka as aiokafka
import test_kafka_python as kafka_python
from support import (
    BOOTSTRAP,
    COUNT,
    EVERY_OFFSET,
    PATIENCE_SEC,
    PAUSE,
    RECORDS,
    Driver,
    committed,
    eventually,
    fill,
    java_driver,
    only,
)
from test_kcat import FORMAT, LINES, NUMBERED, kcat, run

CA_FILE = os.environ["CA_FILE"]
TLS = ssl.create_default_context(cafile=CA_FILE)
SCRAM = ["SCRAM-SHA-256", "SCRAM-SHA-512"]


class Login(namedtuple("Login", "user password mechanism", defaults=["PLAIN"])):
    @classmethod
    def of(cls, token):
        return cls(base64.urlsafe_b64decode(token.split(".")[0] + "==").decode(), token)

    def with_a_wrong_secret(self):
        return self._replace(password=f"{self.password.split('.')[0]}.{'A' * 43}")

    def for_librdkafka(self):
        return {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": CA_FILE,
            "sasl.mechanism": self.mechanism,
            "sasl.username": self.user,
            "sasl.password": self.password,
        }

    def for_kcat(self):
        return " ".join(f"-X {name}={value}" for name, value in self.for_librdkafka().items())

    def for_python(self):
        return {
            "security_protocol": "SASL_SSL",
            "ssl_context": TLS,
            "sasl_mechanism": self.mechanism,
            "sasl_plain_username": self.user,
            "sasl_plain_password": self.password,
        }


ROOT = Login.of(os.environ["PICO_TOKEN"])


def admin_api(path, body=None):
    request = urllib.request.Request(
        f"{os.environ['PICO_ADMIN_URL']}/admin/{path}",
        body and json.dumps(body).encode(),
        {"Authorization": f"Bearer {ROOT.password}", "Content-Type": "application/json"},
    )
    with urllib.request.urlopen(request, timeout=PATIENCE_SEC, context=TLS) as reply:
        return json.load(reply)


@pytest.fixture(scope="module")
def root():
    return AdminClient({"bootstrap.servers": BOOTSTRAP, **ROOT.for_librdkafka()})


@pytest.fixture
def login(root, topic, group):
    """Makes the topic on node 2, and a token for nothing but that and the group."""
    only(root.create_topics([NewTopic(topic, 1)]))
    admin_api("transfers", {"topic": topic, "toNode": 2})
    eventually(
        lambda: root.list_topics(topic, PATIENCE_SEC).topics[topic].partitions[0].leader == 2
    )
    scope = {
        "streams": [{"exact": "/" + topic.replace(".", "/")}],
        "groups": [{"exact": group}],
        "ops": ["read", "append", "consume"],
        "audiences": ["kafka"],
    }
    return Login.of(admin_api("tokens", {"id": f"tests/{uuid.uuid4()}", "scope": scope})["token"])


@pytest.fixture(scope="module")
def foreign_topic(root):
    """A topic that has records, and is in no test's scope."""
    topic = f"tests.{uuid.uuid4().hex}"
    fill(topic, ROOT.for_librdkafka())
    return topic


@pytest.fixture(scope="module")
def java(tmp_path_factory):
    with closing(java_driver(tmp_path_factory.mktemp("java"), *ROOT)) as driver:
        yield driver


@pytest.fixture(scope="module", params=SCRAM)
def scram(request):
    """A token that may make, write and read any topic."""
    scope = {
        "streams": [{"prefix": "/"}],
        "ops": ["create", "read", "append"],
        "audiences": ["kafka"],
    }
    token = admin_api("tokens", {"id": f"tests/{uuid.uuid4()}", "scope": scope})["token"]
    return Login.of(token)._replace(mechanism=request.param)


def assert_kcat_is_refused(login, flags, reason):
    ran = run(f"{login.for_kcat()} {flags}", LINES)
    assert (ran.returncode, ran.stdout) == (1, "")
    assert reason in ran.stderr


def test_kcat_produces_and_resumes_in_a_group(root, login, topic, group):
    kcat(f"{login.for_kcat()} -P -t {topic} -K : -X enable.idempotence=true", LINES)
    consume = f"{login.for_kcat()} {FORMAT} -X fetch.wait.max.ms=50"
    first = kcat(f"{consume} -c {PAUSE} -X auto.offset.reset=earliest -G {group} {topic}")
    assert first == NUMBERED[:PAUSE]
    assert committed(group, root) == {0: PAUSE}
    assert kcat(f"{consume} -c {COUNT - PAUSE} -G {group} {topic}") == NUMBERED[PAUSE:]
    assert committed(group, root) == {0: COUNT}


def test_kcat_is_told_of_a_wrong_password(login, topic):
    wrong = login.with_a_wrong_secret()
    assert_kcat_is_refused(wrong, f"-P -t {topic}", "SASL authentication error")


@pytest.mark.parametrize("mode", ["-P", "-C"])
def test_kcat_is_told_of_a_topic_out_of_scope(mode, login, foreign_topic):
    assert_kcat_is_refused(login, f"{mode} -t {foreign_topic}", "Topic authorization failed")


def test_kcat_lists_only_the_topics_in_scope(login, topic, foreign_topic):
    cluster = json.loads(*kcat(f"{login.for_kcat()} -L -J"))
    assert [each["topic"] for each in cluster["topics"]] == [topic]


def test_java_produces_and_resumes_in_a_group(java, root, login, topic, group):
    java("logIn", *login)
    java("produce", topic, "enable.idempotence=true")
    java("consume", topic, group, 0, PAUSE)
    assert committed(group, root) == {0: PAUSE}
    java("consume", topic, group, PAUSE, COUNT)
    assert committed(group, root) == {0: COUNT}


def test_java_is_told_of_a_wrong_password(java, login, topic, group):
    java("logIn", *login.with_a_wrong_secret())
    java("isRefusedToProduce", topic, "SaslAuthenticationException")
    java("isRefusedToConsume", topic, group, "SaslAuthenticationException")


def test_java_is_told_of_a_topic_or_a_group_out_of_scope(java, login, topic, group, foreign_topic):
    java("logIn", *login)
    java("isRefusedToProduce", foreign_topic, "TopicAuthorizationException")
    java("isRefusedToConsume", foreign_topic, group, "TopicAuthorizationException")
    java("isRefusedToConsume", topic, f"{group}-foreign", "GroupAuthorizationException")


def test_confluent_kafka_makes_a_round_trip(root, login, topic, group):
    assert fill(topic, login.for_librdkafka()) == EVERY_OFFSET
    settings = login.for_librdkafka() | confluent.EARLIEST
    with closing(confluent.consumer_of(group, settings)) as consumer:
        consumer.subscribe([topic])
        values = [each.value() for each in confluent.take(consumer, COUNT)]
    assert values == [each.value for each in RECORDS]
    assert committed(group, root) == {0: COUNT}


def test_kafka_python_makes_a_round_trip(root, login, topic, group):
    assert kafka_python.produce(topic, **login.for_python()) == EVERY_OFFSET
    settings = {"group_id": group, "auto_offset_reset": "earliest", **login.for_python()}
    with kafka_python.consumer_of(topic, **settings) as consumer:
        assert kafka_python.take(consumer, COUNT) == list(enumerate(RECORDS))
        consumer.commit()
    assert committed(group, root) == {0: COUNT}


@aiokafka.asynchronous
async def test_aiokafka_makes_a_round_trip(root, login, topic, group):
    sent = await aiokafka.produce(topic, **login.for_python())
    assert [each.offset for each in sent] == EVERY_OFFSET
    settings = {"group_id": group, "auto_offset_reset": "earliest", **login.for_python()}
    async with aiokafka.consumer_of(topic, **settings) as consumer:
        assert await aiokafka.take(consumer, COUNT) == list(enumerate(RECORDS))
        await consumer.commit()
    assert committed(group, root) == {0: COUNT}


def test_kafkajs_makes_a_round_trip(root, login, topic, group):
    with closing(Driver("node", "scenarios.js", *login)) as kafkajs:
        kafkajs("produce", topic, "none", -1)
        kafkajs("consume", topic, group, 0, COUNT)
    assert committed(group, root) == {0: COUNT}


def test_kcat_logs_in_with_scram(scram, topic):
    kcat(f"{scram.for_kcat()} -P -t {topic} -K :", LINES)
    assert kcat(f"{scram.for_kcat()} -C -t {topic} {FORMAT} -c {COUNT}") == NUMBERED
    assert_kcat_is_refused(scram.with_a_wrong_secret(), f"-P -t {topic}", "SASL authentication")


def test_confluent_kafka_logs_in_with_scram(scram, topic):
    assert fill(topic, scram.for_librdkafka()) == EVERY_OFFSET


def test_kafka_python_logs_in_with_scram(scram, topic):
    assert kafka_python.produce(topic, **scram.for_python()) == EVERY_OFFSET


@aiokafka.asynchronous
async def test_aiokafka_logs_in_with_scram(scram, topic):
    sent = await aiokafka.produce(topic, **scram.for_python())
    assert [each.offset for each in sent] == EVERY_OFFSET


def test_java_logs_in_with_scram(java, scram, topic):
    java("logIn", *scram)
    java("produce", topic, "acks=all")
    java("logIn", *scram.with_a_wrong_secret())
    java("isRefusedToProduce", topic, "SaslAuthenticationException")


def test_kafkajs_logs_in_with_scram(scram, topic):
    with closing(Driver("node", "scenarios.js", *scram)) as kafkajs:
        kafkajs("produce", topic, "none", -1)
        kafkajs("isRefusedToLogIn", *scram.with_a_wrong_secret())
