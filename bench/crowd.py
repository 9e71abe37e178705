"""Many connections in one thread, which send what they are given and need not read their answers."""

import select
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from servers import HOST

RECEIVE_BUFFER_BYTES = 4096
SEND_BUFFER_BYTES = 64 << 10
# With loopback's own segments of 64 KiB, the kernel would take megabytes of each answer off the node's hands.
SEGMENT_BYTES = 1400


@dataclass
class Member:
    connection: socket.socket
    messages: Iterator[bytes]
    unsent: memoryview


class Crowd:
    """`answered` tells whether any connection has been sent `answer`, and so whether the requests were understood."""

    def __init__(self, port: int, stack: ExitStack, answer: bytes, *, reads: bool) -> None:
        self.port, self.stack, self.answer, self.reads = port, stack, answer, reads
        self.poller = stack.enter_context(select.epoll())
        self.members: dict[int, Member] = {}
        self.answered = not answer

    def join(self, messages: Iterable[bytes]) -> None:
        """Connects, and sends as much as goes without waiting."""
        connection = self.stack.enter_context(socket.socket())
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
        if not self.reads:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, SEGMENT_BYTES)
        with suppress(ConnectionResetError):
            connection.connect((HOST, self.port))
        connection.setblocking(False)
        member = self.members[connection.fileno()] = Member(connection, iter(messages), memoryview(b""))
        self.poller.register(connection, select.EPOLLIN | select.EPOLLOUT | select.EPOLLET)
        self.send(member)

    def carry_on(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            for descriptor, events in self.poller.poll(left, 64):
                if events & select.EPOLLIN:
                    self.receive(self.members[descriptor].connection)
                if events & select.EPOLLOUT:
                    self.send(self.members[descriptor])

    def send(self, member: Member) -> None:
        """Sends one piece, and asks to be told again if there is room for more, so that all get their turns."""
        member.unsent = member.unsent or memoryview(next(member.messages, b""))
        if member.unsent:
            with suppress(BlockingIOError, ConnectionError):
                member.unsent = member.unsent[member.connection.send(member.unsent) :]
                self.poller.modify(member.connection, select.EPOLLIN | select.EPOLLOUT | select.EPOLLET)

    def receive(self, connection: socket.socket) -> None:
        with suppress(BlockingIOError, ConnectionError):
            if not self.answered:
                self.answered = self.answer in connection.recv(1 << 16, socket.MSG_PEEK)
            while self.reads and connection.recv(1 << 16):
                pass
