"""Follows one stream from many SSE connections, and times each record's way to each of them."""

import selectors
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from servers import HOST, Failure, Server

TEXT = {"Content-Type": "text/plain"}
APPENDS_PER_SECOND = 20
RECORD_BYTES = 256


def hear(reader: socket.socket, text: bytes) -> None:
    received = b""
    while text not in received:
        more = reader.recv(4096)
        received += more
        if not more or received.startswith((b"HTTP/1.1 4", b"HTTP/1.1 5")):
            raise Failure(f"a reader expected {text!r}, and got {received[:200]!r}")


@contextmanager
def readers(server: Server, count: int) -> Iterator[list[socket.socket]]:
    """Connections that have caught up."""
    with server.client() as client:
        client.call("PUT", "/shared", [201], headers=TEXT)
    request = f"GET /shared?offset=-1&live=sse HTTP/1.1\r\nHost: {HOST}:{server.port}\r\n\r\n".encode()
    with ExitStack() as stack:
        connections = []
        for _ in range(count):
            reader = stack.enter_context(socket.create_connection((HOST, server.port), timeout=30))
            reader.sendall(request)
            hear(reader, b"upToDate")
            connections.append(reader)
        yield connections


def steadily(server: Server, connections: list[socket.socket], seconds: int) -> list[float]:
    """Appends, each when all have had the last. Returns the milliseconds from each request to each reader."""
    times = []
    with server.client() as client, selectors.DefaultSelector() as selector:
        for reader in connections:
            selector.register(reader, selectors.EVENT_READ, reader)
        for number in range(seconds * APPENDS_PER_SECOND):
            record, began = f"<{number}>".encode().ljust(RECORD_BYTES, b"."), time.perf_counter()
            client.connection.request("POST", "/shared", record, TEXT)
            awaited = dict.fromkeys(connections, b"")
            while awaited:
                if not (ready := selector.select(30)):
                    raise Failure(f"{len(awaited)} readers did not get record {number}")
                for key, _ in ready:
                    if not (received := key.data.recv(4096)):
                        raise Failure("a reader's connection was closed")
                    if key.data in awaited:
                        awaited[key.data] += received
                        if record in awaited[key.data]:
                            del awaited[key.data]
                            times.append((time.perf_counter() - began) * 1000)
            client.connection.getresponse().read()
            time.sleep(max(0, began + 1 / APPENDS_PER_SECOND - time.perf_counter()))
    return times
