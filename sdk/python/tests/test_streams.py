from datetime import datetime, timedelta, timezone

import pytest
from proxy import forward, lose_answer

from pico_client import (
    BadRequestError,
    Client,
    ConflictError,
    GoneError,
    Json,
    MatchFailedError,
    NewRecord,
    NotFoundError,
    StreamClosedError,
    Text,
    Tombstone,
)


def values(records):
    return [record.value for record in records]


def test_keys_headers_and_tombstones_survive_both_wire_forms(pico, name):
    stream = pico.stream(name)
    headers = [("é", b"\xfe"), ("é", None), ("empty", b"")]
    records = [NewRecord(b"\xff\x00", b"\x80", headers), b"", Tombstone("k"), "a\u2028b\r\n\n".encode()]
    stream.append(*records, create=True)
    pico.append_all(stream.part(*records, close=True))
    expected = [(b"\x80", tuple(headers), b"\xff\x00"), (None, (), b""), (b"k", (), None), (None, (), records[3])]
    for found in (list(stream.scan()), list(stream.follow())):
        assert [(record.key, record.headers, record.body) for record in found] == expected * 2
        with pytest.raises(ValueError, match="tombstone"):
            values(found)


@pytest.mark.parametrize("suffix", ["/a b?c#d%2F+é😀", "/../x/./", "//x"])
def test_a_name_means_itself(pico, name, suffix):
    stream = pico.stream(name + suffix, Text())
    stream.append("a", create=True)
    fork = stream.fork(f"{name}{suffix}-fork", attributes={"title": "日本"})
    assert values(fork.scan()) == ["a"]
    assert fork.update_attributes({"n": 1}) == fork.attributes() == {"title": "日本", "n": 1}
    listed = [(it.name, it.forked_from) for it in pico.list_streams(name + suffix)]
    assert listed == [(stream.name, None), (fork.name, stream.name)]


def test_a_function_updates_attributes_that_no_one_else_has_changed(connect, node, proxy, name):
    stream, seen = connect(proxy.url).stream(name), []
    stream.create(attributes={"n": 0})

    def increment(attributes):
        seen.append(attributes["n"])
        if len(seen) == 1:
            with Client(node.url, token=node.token) as other:
                other.stream(name).update_attributes({"n": 10})
        return {"n": attributes["n"] + 1}

    assert (stream.update_attributes(increment), seen) == ({"n": 11}, [0, 10])
    proxy.faults = [forward, lose_answer]
    with pytest.raises(MatchFailedError) as raised:
        stream.update_attributes(increment)
    assert (raised.value.may_have_happened, stream.attributes()) == (True, {"n": 12})


def test_settings_reach_the_node(pico, name):
    stream = pico.stream(name, Json())
    settings = {"partitions": 3, "compact": True, "ttl": 600, "retention": 60, "retention_bytes": 1 << 20}
    assert stream.info() is None
    assert (stream.create(**settings), stream.create(**settings)) == (True, False)
    for setting in settings:
        with pytest.raises(ConflictError):
            stream.create(**{key: value for key, value in settings.items() if key != setting})
    info = stream.info()
    assert (info.partitions, info.content_type, info.next_seq) == (3, "application/json", None)
    partition = stream.partition(stream.append(NewRecord(None, key="b")).partition)
    assert (values(partition.scan()), partition.info().next_seq) == ([None], 1)


def test_a_read_begins_where_it_is_told(pico, name):
    stream = pico.stream(name, Json())
    stream.append(0, 1, create=True)
    stream.append(2, 3, snapshot=True)
    soon = datetime.now(timezone.utc) + timedelta(hours=1)
    starts = ["earliest", 1, "snapshot", "now", soon, soon - timedelta(days=1)]
    assert [values(stream.read(start, count=1).records) for start in starts] == [[0], [1], [2], [], [], [0]]
    stream.trim(3)
    with pytest.raises(GoneError):
        stream.read(0)
    assert values(stream.scan()) == [3]


def test_a_scan_goes_through_every_page(pico, name):
    stream, bodies = pico.stream(name), [bytes([number]) * 600_000 for number in range(3)]
    stream.append(*bodies, create=True)
    assert not stream.read().up_to_date
    assert values(stream.scan()) == bodies


def test_refusals_are_typed_and_certain(pico, name):
    stream = pico.stream(name, Json())

    def refused(kind, call):
        with pytest.raises(kind) as raised:
            call()
        assert not raised.value.may_have_happened
        return raised.value

    assert refused(NotFoundError, lambda: stream.append(1)).code == "not_found"
    assert refused(NotFoundError, stream.attributes).status == 404
    stream.append(1, create=True)
    refused(BadRequestError, lambda: pico.stream(name).append(b"not JSON"))
    assert refused(MatchFailedError, lambda: stream.append(2, match_seq=0)).next_seq == 1
    stream.close()
    refused(StreamClosedError, lambda: stream.append(2))
    old_id = stream.info().id
    stream.delete()
    stream.delete()
    stream.create()
    assert refused(GoneError, lambda: stream.read(stream_id=old_id)).code == "stream_replaced"
    refused(GoneError, lambda: next(stream.follow(stream_id=old_id)))


def test_a_delete_by_prefix_names_the_forks_that_remain(pico, name):
    source = pico.stream(f"{name}/in/a")
    source.append(b"a", create=True)
    source.fork(f"{name}/out")
    deleted = pico.delete_prefix(f"{name}/in/")
    assert (deleted.count, deleted.forks, source.info()) == (1, [f"{name}/out"], None)
    with pytest.raises(BadRequestError):
        pico.delete_prefix("")


def test_wrong_arguments_send_nothing(connect, proxy):
    pico = connect(proxy.url)
    stream = pico.stream("a")
    calls = [
        lambda: pico.stream(""),
        lambda: pico.stream("/_append"),
        lambda: pico.subscription("a/b"),
        lambda: pico.stream("a", Text),
        lambda: pico.stream("a", Json[int]),
        lambda: pico.subscription("a").work(None),
        lambda: pico.append_all([stream.part(b"")]),
        lambda: pico.watch(),
        lambda: pico.watch(["/a"]),
        lambda: pico.watch({"/a": -5}),
        lambda: pico.stream("a", Json()).append(float("nan")),
        lambda: stream.append(),
        lambda: stream.append("text"),
        lambda: stream.append(NewRecord(b"", key=7)),
        lambda: stream.producer(id=""),
        lambda: stream.read(-1),
        lambda: stream.read(count=0),
        lambda: connect("ftp://127.0.0.1"),
        lambda: connect([]),
        lambda: connect(None),
        lambda: connect(timeout=0),
        lambda: connect(token="two\nlines"),
    ]
    for call in calls:
        with pytest.raises((ValueError, TypeError)):
            call()
    assert not proxy.seen
