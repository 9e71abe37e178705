"""Has a release write its fixtures: stores that a killed node left behind, each with a ledger of what they hold."""

import argparse
import io
import json
import re
import sys
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from audit import Auditor
from ledger import Writer, new_ledger
from servers import Failure, Postgres, output_of
from support import (
    BUCKET,
    STORES,
    Minio,
    Node,
    Stores,
    expect,
    new_root_token,
    new_stores,
    program,
    sql,
    temporary_folder,
    wait_for,
)
from wire import GZIP, record

SNAPSHOT_COMMANDS = 256
MILLENNIUM_SECONDS = 1000 * 365 * 86400
FOLLOWED = ["/followed/behind", "/followed/caught-up", "/followed/parts", "/followed/wal"]


class Clock:
    """The node's calendar, which libfaketime reads from a file.

    It is ten years slow, so a fixture is as old on its first day as on any later one. A node forgets a producer that
    has been idle for a week, so producers alone write with it five centuries fast.
    """

    PAST, FUTURE = "-10y", "+500y"

    def __init__(self, folder: Path, library: Path) -> None:
        self.file = folder / "offset"
        self.set(self.PAST)
        self.environment = {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(self.file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            # MinIO would refuse a signature with such a date.
            "AWS_SKIP_SIGNATURE": "true",
        }

    def set(self, offset: str) -> None:
        draft = self.file.with_suffix(".new")
        draft.write_text(offset)
        draft.replace(self.file)

    @contextmanager
    def in_future(self) -> Iterator[None]:
        self.set(self.FUTURE)
        yield
        self.set(self.PAST)


def allow_unsigned_requests(minio: Minio) -> None:
    resources = [f"arn:aws:s3:::{BUCKET}", f"arn:aws:s3:::{BUCKET}/*"]
    statement = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources}
    minio.call("PUT", "", json.dumps({"Version": "2012-10-17", "Statement": [statement]}).encode(), "policy=")


def write_first_epoch(writer: Writer) -> None:
    writer.create("/plain", {"Content-Type": "text/plain"})
    writer.create("/json", {"Content-Type": "application/json", "Pico-TTL": str(MILLENNIUM_SECONDS)})
    writer.create("/größe", {"Pico-Expires-At": "9000-01-01T00:00:00Z"})
    retention = {"Pico-Retention-Ms": str(MILLENNIUM_SECONDS * 1000), "Pico-Retention-Bytes": str(1 << 40)}
    writer.create("/parts", {"Pico-Partitions": "3", **retention})
    writer.create_topic("/kafka/topic", 2)
    writer.create("/followed/parts", {"Pico-Partitions": "2"})
    for name in ["/source", "/doomed", "/deleted", "/reborn", "/trimmed/saved", "/trimmed/wal", "/closed/saved"]:
        writer.create(name)
    for name in ["/closed/wal", "/produced", "/followed/behind", "/followed/caught-up", "/followed/wal"]:
        writer.create(name)
    for name in writer.streams:
        writer.fill(name, 5)
    every_byte = "".join(map(chr, range(256)))
    headers: list[list[str | None]] = [["twice", "1"], ["twice", every_byte], ["null", None]]
    writer.append("/plain", [record(every_byte, every_byte, headers), record(None, "tombstone"), record("")])
    # More than a block, so that one extent has several.
    for letter in "abc":
        writer.append("/source", [record(letter * 70_000)])


def write_snapshot(writer: Writer, stores: Stores) -> None:
    """The commands that the snapshot replaces."""
    writer.issue("in-snapshot", "/plain")
    writer.issue("revoked-in-snapshot", "/plain")
    writer.issue("revoked-later", "/json")
    writer.revoke("revoked-in-snapshot")
    writer.subscribe("pull", {"type": "pull-wake", "pattern": "followed/*", "description": "in snapshot"}, FOLLOWED)
    # No stream matches this pattern, so the URL is never called.
    writer.subscribe("hook", {"type": "webhook", "pattern": "none/**", "webhook": {"url": "http://127.0.0.1:0/"}})
    writer.subscribe("dropped", {"type": "pull-wake", "pattern": "none/*"})
    for _ in range(SNAPSHOT_COMMANDS // 2):
        writer.issue("filler", "/plain")
        writer.revoke("filler")
    wait_for("the snapshot", lambda: stores.catalog.number("SELECT count(*) FROM snapshot") > 0)


def write_checkpointed(writer: Auditor, clock: Clock) -> None:
    writer.revoke("revoked-later")
    writer.issue("after-snapshot", "/json")
    writer.unsubscribe("dropped")
    writer.create("/wakes", {"Content-Type": "application/json"})
    writer.subscribe("announced", {"type": "pull-wake", "pattern": "none/*", "wake_stream": "wakes"})
    named = {"type": "pull-wake", "streams": ["plain"], "lease_ttl_ms": 600_000}
    writer.subscribe("named", named, ["/plain"])
    writer.add_partition("/parts")
    for name in ["/plain", "/json", "/parts", "/source", "/doomed", *FOLLOWED]:
        writer.fill(name, 4)
    writer.acknowledge("pull", {"/followed/behind": 2, "/followed/parts": 1})
    writer.trim("/trimmed/saved", 3)
    writer.trim("/parts", 6, 1)
    writer.close("/closed/saved")
    writer.append_with_writer_token("/source", "saved")
    with clock.in_future():
        for _ in range(2):
            for producer in "saved", "both":
                writer.produce_over_http(producer, "/produced")
                writer.produce_over_kafka(producer, "/kafka/topic", 0, GZIP if producer == "saved" else 0)
    if writer.postgres:
        writer.append_from_sql("/outbox/saved", 3)
        writer.append_from_sql("/outbox/both", 2)
        writer.append_undeliverable("/json", "refused by the release")
        writer.check_outbox()
    # A fork of records that are only in the WAL makes a checkpoint.
    writer.fork("/doomed", "/fork/of-deleted", 7)
    writer.fork("/source", "/fork/of-live", 7)
    writer.fork("/fork/of-live", "/fork/of-fork", 3)
    wait_for("the bytes that await a checkpoint", lambda: writer.node.metric("memtable_bytes"), 0)


def write_wal(writer: Auditor, clock: Clock) -> None:
    writer.delete("/doomed", has_forks=True)
    writer.create("/deleted-with-wal")
    writer.fill("/deleted-with-wal", 2)
    writer.fill("/reborn", 2)
    for name in "/deleted", "/deleted-with-wal", "/reborn":
        writer.delete(name)
    writer.create("/reborn", {"Content-Type": "text/plain"})
    writer.create("/empty")
    writer.create("/only-wal")
    writer.create_with_body("/with-body/alone", "came with the create")
    writer.create_with_body("/with-body/longer", "came with the create")
    for name in ["/plain", "/json", "/größe", "/parts", "/reborn", "/only-wal", "/with-body/longer", "/trimmed/wal"]:
        writer.fill(name, 3)
    for name in ["/fork/of-deleted", "/fork/of-live", "/followed/wal"]:
        writer.fill(name, 2)
    writer.trim("/trimmed/wal", 6)
    writer.trim("/fork/of-live", 2)
    writer.close("/closed/wal")
    writer.append_with_writer_token("/plain", "wal")
    with clock.in_future():
        for producer in "both", "wal":
            writer.produce_over_http(producer, "/produced")
        writer.produce_over_kafka("both", "/kafka/topic", 0)
        writer.produce_over_kafka("wal", "/kafka/topic", 1, GZIP)
    for group, name in ("over-kafka", "/kafka/topic"), ("over-http", "/plain"):
        writer.join(group, name, over_kafka=group == "over-kafka")
        writer.commit(group)
    if writer.postgres:
        writer.append_from_sql("/outbox/both", 2)


def write_unsettled_rows(writer: Writer, postgres: Postgres) -> None:
    """Rows that the node has appended and not deleted. Only a mark in the WAL keeps them from being appended twice."""
    sql(
        postgres,
        "CREATE FUNCTION keep_rows() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''kept''; END'",
        "CREATE TRIGGER keep_rows BEFORE DELETE ON pico.outbox FOR EACH ROW EXECUTE FUNCTION keep_rows()",
    )
    writer.append_from_sql("/outbox/both", 2)
    end = str(len(writer.records("/outbox/both")))
    wait_for("the end of /outbox/both", lambda: writer.node.call("HEAD", "/outbox/both").headers["Pico-Next-Seq"], end)


def write_undelivered_rows(writer: Writer, postgres: Postgres) -> None:
    sql(postgres, "DROP FUNCTION keep_rows CASCADE")
    writer.append_from_sql("/outbox/both", 2)
    writer.append_undeliverable("/json", "refused after the upgrade")
    writer.append_from_sql("/outbox/saved", 1)
    writer.append_from_sql("/outbox/not-yet-created", 2)
    expect("the rows left in the outbox", postgres.number("SELECT count(*) FROM outbox"), 8)


def check_catalog(stores: Stores) -> None:
    """That the crash left the states which the fixture is for."""
    ends = {"/only-wal": 0, "/plain": 12, "/followed/wal": 9, "/closed/wal": 5, "/closed/saved": 6, "/produced": 13}
    if stores.postgres:
        ends["/outbox/both"] = 2
    for name, end in ends.items():
        query = f"SELECT next_offset FROM head JOIN stream ON id = stream_id WHERE name = '{name}'"
        expect(f"the checkpointed end of {name}", stores.catalog.number(query), end)
    for rows in [
        "command WHERE log_index > (SELECT max(log_index) FROM snapshot)",
        "node_epoch WHERE state = 'live' AND wal_position > 0",
        "extent WHERE object_id = 0",
        "consumer_group WHERE members IS NOT NULL",
        "link WHERE acked < tail",
        "producer",
    ]:
        expect(f"whether there are rows in {rows}", stores.catalog.number(f"SELECT count(*) FROM {rows}") > 0, True)


def files_of(stores: Stores) -> dict[str, bytes]:
    if not (stores.postgres and stores.minio):
        paths = [
            *stores.folder.glob("objects/**/*"),
            stores.folder / "data/meta.db",
            stores.folder / "data/meta.db-wal",
        ]
        return {str(path.relative_to(stores.folder)): path.read_bytes() for path in paths if path.is_file()}
    dump = output_of(["pg_dump", "--no-owner", stores.postgres.url])
    # Versions of psql from before 2025 do not know these two commands.
    dump = re.sub(r"(?m)^\\(un)?restrict .*\n", "", dump)
    return {"dump.sql": dump.encode(), **{f"bucket/{key}": body for key, body in stores.minio.objects().items()}}


def save(archive: Path, files: Mapping[str, bytes]) -> None:
    with tarfile.open(archive, "w:xz", preset=9) as tar:
        for name, content in sorted(files.items()):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def make(pico: str, kind: str, library: Path, archive: Path) -> None:
    with new_stores(kind) as stores, temporary_folder() as folder:
        clock, token = Clock(folder, library), new_root_token(pico)
        if stores.minio:
            allow_unsigned_requests(stores.minio)
        flags = [f"--auth-bootstrap-token={token}", "--wal-upload-interval-ms", "3600000"]
        node = Node(pico, stores, token, flags, clock.environment)
        with node:
            writer = Auditor(node, new_ledger(node), stores.postgres)
            write_first_epoch(writer)
            node.restart()
            write_snapshot(writer, stores)
            write_checkpointed(writer, clock)
            write_wal(writer, clock)
            # This also leaves each subscription that has pending work claimed.
            writer.check_all()
            if stores.postgres:
                write_unsettled_rows(writer, stores.postgres)
            writer.fill("/followed/parts", 1)
            node.kill()
        if stores.postgres:
            write_undelivered_rows(writer, stores.postgres)
        files = {**files_of(stores), "ledger.json": json.dumps(writer.ledger, indent=1).encode()}
        check_catalog(stores)
        for name, content in files.items():
            if str(stores.folder.parent / "pico-").encode() in content:
                raise Failure(f"{name} names a temporary folder")
        save(archive, files)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pico", type=program, help="the release's binary")
    parser.add_argument("folder", type=Path, help="where the archives go")
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    parser.add_argument("--libfaketime", type=Path, default=library, required=not library, help="libfaketimeMT.so.1")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for kind in STORES:
        archive = options.folder / f"{kind}.tar.xz"
        make(options.pico, kind, options.libfaketime, archive)
        print(f"{archive}: {archive.stat().st_size} bytes")


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(f"make_fixtures: {failure}")
