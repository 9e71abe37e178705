#!/usr/bin/env python3
"""Trims, forks and deletes streams with very many extents on Postgres, and times another stream's requests meanwhile."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import script
from script import header, positive, progress, row
from servers import Node, output_of, pico_node

TEXT = {"Content-Type": "text/plain"}
FORKS = 1000
serial = count()


def call(node: Node, method: str, name: str, source: str | None = None) -> None:
    headers = {**TEXT, "Stream-Forked-From": source} if source else TEXT
    with node.client() as client:
        client.call(method, name, [201, 204], body=b"x" if method == "POST" else b"", headers=headers)


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def seed(node: Node, name: str, extents: int) -> None:
    """Repeats a stream's one extent row. Only its first record can be read."""
    call(node, "PUT", name)
    call(node, "POST", name)
    mine = f"stream_id = (SELECT id FROM stream WHERE name = '{name}')"
    while not node.catalog.number(f"SELECT count(*) FROM extent WHERE {mine}"):
        time.sleep(0.1)
    node.catalog.number(
        f"INSERT INTO extent SELECT stream_id, part, n, n - 1, origin, object_id, byte_position, 0, max_timestamp_ms,"
        f" '\\x{varint(extents).hex()}'::bytea || substr(blocks, 2), NULL FROM extent, generate_series(2, {extents}) n"
        f" WHERE {mine}; UPDATE head SET next_offset = {extents} WHERE {mine} RETURNING 1"
    )


def measure(node: Node, case: str, work: Callable[[], object], seconds: int) -> None:
    def timed(action: Callable[[], object]) -> float:
        began = time.monotonic()
        action()
        return time.monotonic() - began

    with ThreadPoolExecutor(1) as pool:
        took, until, slowest = pool.submit(timed, work), time.monotonic() + seconds, [0.0] * 3
        while not took.done() or time.monotonic() < until:
            name = f"/other/{next(serial)}"
            for index, request in enumerate([("PUT", name), ("POST", name), ("PUT", f"{name}/fork", name)]):
                began = time.monotonic()
                call(node, *request)
                slowest[index] = max(slowest[index], time.monotonic() - began)
            time.sleep(0.05)
    row(case, took.result(), *slowest, node.peak_mib())


def main() -> None:
    flags = script.parser(__doc__, store=False)
    flags.add_argument("--extents", type=positive, default=6_000_000)
    flags.add_argument("--seconds", type=positive, default=15, help="how long each case is watched")
    args = flags.parse_args()
    with pico_node(args.pico, "postgres", ["--wal-upload-interval-ms=1000"]) as node, ThreadPoolExecutor(FORKS) as pool:

        def at_once(method: str, folder: str, source: str | None = None) -> None:
            list(pool.map(lambda index: call(node, method, f"/{folder}/{index}", source), range(FORKS)))

        def delete_chain() -> None:
            for index in range(FORKS):
                call(node, "DELETE", f"/chain/{index}")

        progress("seeding")
        seed(node, "/small", 3000)
        seed(node, "/large", args.extents)
        node.restart()
        for index in range(FORKS):
            call(node, "PUT", f"/chain/{index}", f"/chain/{index - 1}" if index else None)
        trim = [args.pico, "trim", "--endpoint", f"{node.url}/_pico", "/large", "--seq", str(args.extents - 1)]
        cases: dict[str, Callable[[], object]] = {
            "Deleting a chain of 1,000 forks, one by one": delete_chain,
            "1,000 forks at once of 3,000 extents": lambda: at_once("PUT", "fork", "/small"),
            "Deleting those at once": lambda: at_once("DELETE", "fork"),
            "Forking the large stream": lambda: call(node, "PUT", "/copy", "/large"),
            "Deleting that fork": lambda: call(node, "DELETE", "/copy"),
            "Trimming the large stream": lambda: output_of(trim),
            "Deleting it": lambda: call(node, "DELETE", "/large"),
        }
        header("Case", "Answered in, s", "Another's slowest create", "Append", "Fork", "Peak memory, MiB")
        for case, work in cases.items():
            measure(node, case, work, args.seconds)
        progress(f"{node.catalog.number('SELECT count(*) FROM extent'):,} extent rows are left")


if __name__ == "__main__":
    script.run(main)
