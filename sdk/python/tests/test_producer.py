import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from proxy import answer, forward, lose_answer

from pico_client import AsyncClient, BadRequestError, Client, ConflictError, FencedError, Json


def test_each_record_is_stored_once_whatever_fails(connect, proxy, name):
    stream = connect(proxy.url).stream(name, Json())
    proxy.faults = [answer(503), forward, lose_answer, answer(504), forward, lose_answer, lose_answer]
    with stream.producer(create=True, batch_bytes=300) as producer:
        for number in range(300):
            producer.send(number)
    assert producer.stored == 300
    assert [record.value for record in stream.scan()] == list(range(300))
    with pytest.raises(RuntimeError, match="closed"):
        producer.send(0)


def test_nothing_is_stored_after_a_refused_batch(pico, name):
    pico.stream(name, Json()).create()
    stream = pico.stream(name)
    with pytest.raises(BadRequestError) as raised, stream.producer(batch_bytes=1) as producer:
        for body in [b"0", b"1", b"not JSON", b"3"]:
            producer.send(body)
    assert (producer.stored, stream.info().next_seq, raised.value.may_have_happened) == (2, 2, False)


def test_an_id_serves_again_and_fences_its_earlier_producers(pico, name):
    stream = pico.stream(name)
    old = stream.producer(id="p")
    for body in (b"first run", b"second run"):
        with stream.producer(create=True, id="p", linger=3600) as new:
            new.send(body)
    with pytest.raises(FencedError), old:
        old.send(b"old")
    assert [record.value for record in stream.scan()] == [b"first run", b"second run"]


def test_it_does_not_go_on_in_a_stream_that_has_taken_the_name(node, name):
    with Client(node.url, token=node.token) as pico:
        stream = pico.stream(name)
        with pytest.raises(ConflictError, match="made again"), stream.producer(create=True) as producer:
            producer.send(b"old")
            producer.flush()
            stream.delete()
            stream.create()
            producer.send(b"new")


def test_tasks_that_wait_to_send_keep_their_order_and_are_flushed(node, name):
    async def main():
        async with AsyncClient(node.url, token=node.token) as pico:
            stream = pico.stream(name, Json())
            producer = stream.producer(create=True, batch_bytes=30)
            await asyncio.gather(*map(producer.send, range(30)), producer.flush())
            return producer.stored, [record.value async for record in stream.scan()]

    assert asyncio.run(main()) == (30, list(range(30)))


def test_a_record_is_sent_without_a_flush(pico, name):
    stream = pico.stream(name)
    stream.create()
    with stream.producer() as producer, stream.follow() as reader:
        producer.send(b"a")
        assert next(reader).value == b"a"


def test_it_pipelines_and_then_pushes_back(node, proxy, name):
    async def main():
        async with AsyncClient(proxy.url, token=node.token, timeout=60) as pico:
            stream = pico.stream(name, Json())
            await stream.create()
            proxy.running.clear()
            async with stream.producer(batch_bytes=1) as producer:
                # Five are in flight, and two are queued.
                for number in range(7):
                    await producer.send(number)
                while len(proxy.seen) < 6:
                    await asyncio.sleep(0.01)
                with pytest.raises(asyncio.TimeoutError):
                    await asyncio.wait_for(producer.send("cancelled"), 0.1)
                proxy.running.set()
            return [record.value async for record in stream.scan()]

    assert asyncio.run(asyncio.wait_for(main(), 30)) == list(range(7))


def test_threads_share_a_producer(node, name):
    with Client(node.url, token=node.token) as pico:
        stream = pico.stream(name, Json())
        with stream.producer(create=True, batch_bytes=2000) as producer, ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda thread: [producer.send([thread, n]) for n in range(500)], range(4)))
        stored = [record.value for record in stream.scan()]
    assert sorted(stored, key=lambda pair: pair[0]) == [[thread, n] for thread in range(4) for n in range(500)]
