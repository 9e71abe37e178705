import asyncio
import threading

import httpx
import pytest

from pico_client import AsyncClient, Client, Json, NotFoundError


def work_until(subscription, handle, count):
    """The jobs that a worker is given, up to that many."""
    jobs, stop = [], threading.Event()

    def handler(job):
        jobs.append(job)
        if len(jobs) == count:
            stop.set()
        handle(job)

    subscription.work(handler, stop=stop)
    return [(job.record.seq, job.attempt) for job in jobs]


def test_an_exception_is_retried_and_then_set_aside(pico, name):
    pico.stream(f"{name}/a").append(b"0", b"not JSON", b"2", create=True)
    queue = pico.subscription(name[1:], Json())
    assert queue.create(f"{name}/*", start="earliest", retry_delay=0, max_attempts=1, dead_letter_stream=f"{name}-dead")
    assert work_until(queue, lambda job: job.record.value, 4) == [(0, 1), (1, 1), (1, 2), (2, 1)]
    (letter,) = pico.stream(f"{name}-dead").scan()
    assert dict(letter.headers)["pico-error"].startswith(b"JSONDecodeError: ")


def test_stopping_hands_back_the_rest_and_a_seek_repeats_it_all(pico, name):
    stream, queue = pico.stream(name), pico.subscription(name[1:])
    stream.create(partitions=2)
    queue.create(streams=[name])
    stream.partition(1).append(b"", b"", b"")
    assert work_until(queue, id, 1) == [(0, 1)]
    assert work_until(queue, id, 2) == [(1, 1), (2, 1)]
    queue.seek("earliest")
    assert work_until(queue, id, 1) == [(0, 1)]
    queue.delete()
    with pytest.raises(NotFoundError):
        queue.work(id)


def test_the_lease_is_renewed_while_a_handler_runs(node, name):
    async def main():
        async with AsyncClient(node.url, token=node.token) as pico:
            await pico.stream(name).append(b"slow", b"last", create=True)
            queue, stop, seen = pico.subscription(name[1:]), asyncio.Event(), []
            await queue.create(name, start="earliest", lease=2, retry_delay=0)

            async def handle(job):
                seen.append((job.record.value, job.attempt))
                if len(seen) == 1:
                    await asyncio.sleep(2.5)
                else:
                    stop.set()

            await queue.work(handle, stop=stop)
            return seen

    assert asyncio.run(main()) == [(b"slow", 1), (b"last", 1)]


def test_a_failure_puts_off_a_subscription_that_is_no_work_queue(node, name):
    with Client(node.url, token=node.token) as pico:
        url, headers = f"{node.url}/__ds/subscriptions{name}", {"Authorization": f"Bearer {node.token}"}
        httpx.put(url, json={"type": "pull-wake", "pattern": name}, headers=headers).raise_for_status()
        pico.stream(name).append(b"", create=True)
        work_until(pico.subscription(name[1:]), lambda _: 1 / 0, 1)
        assert "ZeroDivisionError" in (httpx.get(url, headers=headers).json().get("last_error") or "")


def test_the_sync_client_refuses_an_async_handler(node):
    with Client(node.url) as pico, pytest.raises(TypeError, match="AsyncClient"):
        pico.subscription("any").work(asyncio.sleep)
