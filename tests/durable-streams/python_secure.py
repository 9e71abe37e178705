"""The official Python client with a token, for secure.test.js.

The arguments are the URL of a text stream that another node owns, and where the token goes:
`header` or `query`. The token is in STREAM_TOKEN.
"""

import os
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
from durable_streams import DurableStream, DurableStreamError, stream

PATIENCE_SEC = 30


def status_of(call):
    try:
        call()
    except DurableStreamError as refusal:
        return refusal.status
    return None


def check(url, http, credentials):
    handle = DurableStream.create(url, content_type="text/plain", client=http, **credentials)
    middle = handle.append("Hello").next_offset
    handle.append(" wörld")
    with stream(url, offset=middle, live=False, client=http, **credentials) as response:
        assert response.read_text() == " wörld"

    for live in ["long-poll", "sse"]:
        offset = handle.head().offset
        handle.append(" by")
        reading = stream(url, offset=offset, live=live, client=http, **credentials)
        with ThreadPoolExecutor(1) as pool, reading as response:
            pieces = response.iter_text()
            assert next(pieces) == " by"
            waiting = pool.submit(next, pieces)
            handle.append(f" {live}")
            assert waiting.result(PATIENCE_SEC) == f" {live}"

    assert status_of(lambda: stream(url, live=False, client=http)) == 401
    assert status_of(lambda: stream(f"{url}-other", live=False, client=http, **credentials)) == 403


if __name__ == "__main__":
    url, place = sys.argv[1:]
    token = os.environ["STREAM_TOKEN"]
    credentials = {
        "header": {"headers": {"Authorization": f"Bearer {token}"}},
        "query": {"params": {"token": token}},
    }
    with httpx.Client(
        verify=ssl.create_default_context(cafile=os.environ["CA_FILE"]),
        timeout=PATIENCE_SEC,
        trust_env=False,
    ) as http:
        check(url, http, credentials[place])
