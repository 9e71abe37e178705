"""The official Python client against the node at DS_URL.

Version 0.1.0 of the client cannot close a stream, has no idempotent producer and reads no
binary SSE. Closing and producing are done here through its `headers` option. Nor does it
reconnect SSE, so leave the node's --sse-max-duration-sec at its default.
"""

import os
import sys
import unittest
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
from durable_streams import (
    DurableStream,
    DurableStreamError,
    SeqConflictError,
    StreamExistsError,
    StreamNotFoundError,
    stream,
)

BASE_URL = os.environ.get("DS_URL", "").rstrip("/")
PATIENCE_SEC = 30


class ClientTest(unittest.TestCase):
    def setUp(self):
        self.url = f"{BASE_URL}/tests/{uuid.uuid4()}"
        self.http = httpx.Client(timeout=PATIENCE_SEC, trust_env=False)
        self.addCleanup(self.http.close)

    def create(self, content_type="text/plain", **options):
        return DurableStream.create(
            self.url, content_type=content_type, client=self.http, **options
        )

    def writer(self, headers):
        return DurableStream.connect(self.url, headers=headers, client=self.http)

    def read(self, offset="-1", live=False):
        return stream(self.url, offset=offset, live=live, client=self.http)

    def text(self, offset="-1"):
        with self.read(offset) as response:
            return response.read_text()

    def follow(self, handle, live, iterate, pieces):
        """Checks that a live reader gets each piece before the next is appended."""
        handle.append(pieces[0])
        with ThreadPoolExecutor(1) as pool, self.read(live=live) as response:
            items = iterate(response)
            self.assertEqual(next(items), pieces[0])
            for piece in pieces[1:]:
                waiting = pool.submit(next, items)
                handle.append(piece)
                self.assertEqual(waiting.result(PATIENCE_SEC), piece)

    def test_create_stores_the_type_and_the_first_bytes(self):
        head = self.create(body="first").head()
        self.assertEqual(head.content_type, "text/plain")
        self.assertEqual(self.text(), "first")

    def test_create_can_be_repeated_but_not_with_another_type(self):
        self.create(body="kept")
        self.create()
        with self.assertRaises(StreamExistsError):
            self.create("application/json")
        self.assertEqual(self.text(), "kept")

    def test_catch_up_resumes_at_an_offset(self):
        handle = self.create()
        middle = handle.append("Hello").next_offset
        end = handle.append(" wörld").next_offset
        self.assertEqual(self.text(), "Hello wörld")
        self.assertEqual(self.text(middle), " wörld")
        self.assertEqual(self.text(end), "")
        self.assertEqual(handle.head().offset, end)

    def test_json_messages_keep_their_boundaries(self):
        handle = self.create("application/json")
        messages = [{"n": 1}, [2, 3], 4]
        for message in messages:
            handle.append(message)
        with self.read() as response:
            self.assertEqual(response.read_json(), messages)

    def test_a_stream_seq_that_goes_backwards_is_refused(self):
        handle = self.create()
        handle.append("kept", seq="b")
        with self.assertRaises(SeqConflictError):
            handle.append("refused", seq="a")
        self.assertEqual(self.text(), "kept")

    def test_long_poll_follows_bytes(self):
        handle = self.create("application/octet-stream")
        self.follow(handle, "long-poll", iter, [b"\0", bytes(range(256)), b"\r\n"])

    def test_sse_follows_text(self):
        pieces = ["Hello", " world", "\n  indented\n\n", "héllo 🌍"]
        self.follow(self.create(), "sse", lambda read: read.iter_text(), pieces)

    def test_sse_follows_json(self):
        handle = self.create("application/json")
        pieces = [{"text": "Hello"}, {"text": " two\nlines"}, {"text": "🌍"}]
        self.follow(handle, "sse", lambda read: read.iter_json(), pieces)

    def test_close_ends_sse_and_refuses_appends(self):
        handle = self.create(body="The")
        self.writer({"Stream-Closed": "true"}).append(" end")
        with self.read(live="sse") as response:
            self.assertEqual("".join(response.iter_text()), "The end")
        with self.assertRaises(DurableStreamError) as refusal:
            handle.append("more")
        self.assertEqual(refusal.exception.status, 409)

    def test_a_producers_append_that_is_sent_twice_is_stored_once(self):
        self.create()
        identity = {"Producer-Id": "writer", "Producer-Epoch": "0"}
        for seq, token in enumerate(["only", " once"]):
            producer = self.writer({**identity, "Producer-Seq": str(seq)})
            producer.append(token)
            producer.append(token)
        self.assertEqual(self.text(), "only once")

    def test_a_deleted_stream_is_gone(self):
        handle = self.create(body="brief")
        handle.delete()
        with self.assertRaises(StreamNotFoundError):
            handle.head()
        with self.assertRaises(StreamNotFoundError):
            self.text()


if __name__ == "__main__":
    if not BASE_URL:
        sys.exit("Set DS_URL, for example to http://127.0.0.1:4437/_ds")
    unittest.main()
