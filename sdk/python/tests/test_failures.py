import asyncio
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from proxy import Proxy, answer, forward, lose_answer

from pico_client import (
    Appended,
    AsyncClient,
    Json,
    NetworkError,
    PicoError,
    ProtocolError,
    UnauthenticatedError,
    UnavailableError,
)
from pico_client._http import Request
from pico_client._routing import Router


@pytest.fixture
def refusing():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unlistening.getsockname()[1]}"


def test_an_append_whose_answer_is_lost_is_stored_once(connect, proxy, name):
    pico = connect(proxy.url)
    stream = pico.stream(name, Json())
    proxy.faults = [lose_answer, answer(500), lose_answer]
    assert stream.append(0, 1, create=True, match_seq=0) == Appended(0, 2, 0)
    proxy.faults = [lose_answer, answer(504)]
    assert pico.append_all(stream.part(2)) == [Appended(2, 3, 0)]
    pico.append_all(stream.part(3))
    assert [record.value for record in stream.scan()] == [0, 1, 2, 3]


def test_an_append_that_is_not_numbered_is_retried_only_while_it_cannot_have_happened(connect, proxy, name):
    stream = connect(proxy.url, idempotent=False).stream(name, Json())
    proxy.faults = [answer(503), answer(429), lose_answer]
    with pytest.raises(NetworkError) as raised:
        stream.append("once", create=True)
    assert raised.value.may_have_happened
    assert [record.value for record in stream.scan()] == ["once"]


def test_a_stream_gets_one_producer_id_and_more_only_for_appends_that_overlap(node, proxy, name):
    async def ids_after(*names):
        async with AsyncClient(proxy.url, token=node.token) as pico:
            await asyncio.gather(*(pico.stream(name).append(b"", create=True) for name in names))
            ids = {request.headers["Pico-Producer-Id"] for request in proxy.seen if request.command == "POST"}
            return len(ids), (await pico.stream(name).info()).next_seq

    assert [asyncio.run(ids_after(name, f"{name}/a", f"{name}/b")) for _ in range(2)] == [(1, 1), (1, 2)]
    proxy.faults = [lose_answer, lose_answer]
    assert asyncio.run(ids_after(name, name, name)) == (3, 5)


def test_a_forked_process_has_producer_ids_of_its_own():
    program = """
import os
from pico_client._numbering import numbering
numbering()
is_parent = os.fork()
with numbering().tag({"/a"}) as tag:
    is_parent and os.wait()
    print(tag.id)
"""
    source = Path(__file__).parents[1] / "src"
    assert len(set(subprocess.check_output([sys.executable, "-c", program], cwd=source).split())) == 2


def test_damage_is_not_retried(connect, proxy, name):
    proxy.faults = [answer(500, b'{"error":"internal","message":"damaged"}')]
    with pytest.raises(PicoError, match="damaged"):
        connect(proxy.url).stream(name).read()


def test_a_later_refusal_does_not_hide_the_doubt(connect, proxy, name):
    stream = connect(proxy.url).stream(name)
    proxy.faults = [lose_answer, answer(401)]
    with pytest.raises(UnauthenticatedError) as raised:
        stream.append(b"", create=True)
    assert raised.value.may_have_happened


def test_retrying_ends(connect, proxy, name):
    proxy.faults = [answer(503, b"<html>")] * 1000
    with pytest.raises(UnavailableError) as raised:
        connect(proxy.url, retry_for=0.05).stream(name).append(b"")
    assert not raised.value.may_have_happened


def test_a_wrong_address_is_not_retried(connect, refusing, name):
    with pytest.raises(NetworkError, match="cannot connect") as raised:
        connect(refusing, retry_for=3600).stream(name).append(b"")
    assert not raised.value.may_have_happened


def test_a_reader_waits_for_a_node_that_is_not_up_yet(refusing, caplog):
    async def main():
        async with AsyncClient(refusing) as pico:
            reader = pico.stream("/a").follow()
            waiting = asyncio.ensure_future(anext(reader, "closed"))
            while "waiting for a node" not in caplog.text and not waiting.done():
                await asyncio.sleep(0.01)
            reader.close()
            return await waiting

    assert asyncio.run(asyncio.wait_for(main(), 30)) == "closed"


def test_another_web_server_is_no_success(connect, proxy, name):
    stream = connect(proxy.url).stream(name)

    def produce():
        with stream.producer() as producer:
            producer.send(b"")

    for call in (stream.read, lambda: stream.append(b""), lambda: next(stream.follow()), produce):
        proxy.faults = [answer(200, b"<html>")]
        with pytest.raises(ProtocolError):
            call()


def test_dead_and_paused_nodes_are_left(connect, node, proxy, refusing, name):
    proxy.running.clear()
    stream = connect(f"{proxy.url}, {refusing},{node.url}/_ds/", timeout=0.3).stream(name)
    assert stream.info() is None
    assert proxy.seen


def test_a_slow_node_is_waited_for_past_the_time_out(connect, proxy, name):
    def slowly(request):
        time.sleep(2.2)
        forward(request)

    proxy.faults = [slowly]
    assert connect(proxy.url, timeout=2).stream(name).append(b"", create=True).next_seq == 1


def test_a_redirect_keeps_the_token_and_is_remembered(connect, node, proxy, name):
    with Proxy(node.url) as owner:
        proxy.faults = [answer(307, headers={"Location": f"{owner.url}/_pico{name}"})]
        stream = connect(proxy.url).stream(name)
        assert [stream.append(b"", create=True).start_seq for _ in range(2)] == [0, 1]
        assert (len(proxy.seen), len(owner.seen)) == (1, 2)


def test_a_redirect_may_not_drop_tls():
    router = Router("https://127.0.0.1:1")
    with pytest.raises(ProtocolError):
        router.follow(Request("GET", "/a"), router.bases[0], "http://127.0.0.1:2/_pico/a")


def test_a_refused_token_is_renewed_once(connect, node, name):
    tokens = ["old", "bad", f"\ufeff{node.token}\r\n"]
    stream = connect(token=lambda: tokens.pop(0)).stream(name)
    with pytest.raises(UnauthenticatedError):
        stream.create()
    assert stream.create()
    assert stream.info()
    assert not tokens
