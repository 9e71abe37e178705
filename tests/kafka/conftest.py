"""Each test has a topic and a group of its own, so a node can serve any number of runs."""

import uuid

import pytest

pytest.register_assert_rewrite("support", "confluent")


@pytest.fixture
def topic():
    """The name of a topic that does not exist yet."""
    return f"tests.{uuid.uuid4().hex}"


@pytest.fixture
def group():
    return f"group-{uuid.uuid4().hex}"
