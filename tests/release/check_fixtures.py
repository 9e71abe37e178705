"""Opens what earlier releases stored with a given binary, and checks all of it, through more writes and restarts."""

import argparse
import json
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from audit import Auditor
from ledger import Ledger, Writer
from servers import Failure, output_of
from support import HERE, STORES, Node, Stores, new_stores, program, wait_for

# With this, a node compacts and collects within a second or so.
HURRIED_UPKEEP = ["--purge-deadline-sec", "2"]


def restore(archive: Path, stores: Stores) -> Ledger:
    with tarfile.open(archive) as tar:
        files = {member.name: file.read() for member in tar if (file := tar.extractfile(member))}
    ledger: Ledger = json.loads(files.pop("ledger.json"))
    for name, content in files.items():
        if stores.minio and name.startswith("bucket/"):
            stores.minio.call("PUT", name.removeprefix("bucket/"), content)
        else:
            (stores.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (stores.folder / name).write_bytes(content)
    if stores.postgres:
        output_of(["psql", "-Xq1", "-v", "ON_ERROR_STOP=1", "-f", str(stores.folder / "dump.sql"), stores.postgres.url])
    return ledger


def write_more(writer: Writer, label: str) -> None:
    """Carries on with everything that the ledger has, and adds one of most things."""
    ledger = writer.ledger
    for name, subscription in ledger["subscriptions"].items():
        if subscription["cursors"]:
            writer.acknowledge(name, {})
    writer.fork("/fork/of-deleted", f"/fork/{label}", 6)
    writer.create(f"/{label}")
    for name, stream in writer.streams.items():
        if not stream["closed"]:
            writer.fill(name, 2)
    for name, producer in ledger["http_producers"].items():
        writer.produce_over_http(name, producer["stream"], producer["epoch"])
    for name, batch in ledger["kafka_producers"].items():
        writer.produce_over_kafka(name, batch["stream"], batch["partition"], batch["codec"])
    writer.produce_over_kafka(label, f"/{label}", 0)
    writer.trim("/json", writer.streams["/json"]["partitions"][0]["start"] + 3)
    for name in ledger["groups"]:
        writer.commit(name)
    writer.issue(label, f"/{label}")
    for name in ledger["outbox_streams"]:
        writer.append_from_sql(name, 2)


def delete_forks(writer: Writer) -> None:
    """A deleted source counts its forks, and gives up its name with the last of them."""
    for name in reversed(list(writer.ledger["forks"])):
        writer.delete(name)
    for name in writer.ledger["deleted"]:
        writer.node.call("GET", name, statuses=[404])


def check(pico: str, archive: Path, level: int) -> None:
    with new_stores(archive.name.partition(".")[0]) as stores:
        ledger = restore(archive, stores)
        node = Node(pico, stores, ledger["root_token"])
        auditor, stage = Auditor(node, ledger, stores.postgres), "at the first start"
        try:
            with node:
                auditor.check_all()
                auditor.check_signed_tokens()
                node.await_level(level)
                stage = "with new writes"
                write_more(auditor, "before-kill")
                node.kill()

                stage = "after SIGKILL"
                node.start()
                auditor.check_all()
                write_more(auditor, "before-stop")
                node.stop()

                stage = "after SIGTERM and compaction"
                node.command = [*node.command, *HURRIED_UPKEEP]
                node.start()
                wait_for("whether it has compacted", lambda: node.metric("compaction_bytes_total") > 0)
                wait_for("the bytes to purge", lambda: node.metric("purge_backlog_bytes"), 0)
                auditor.check_all()
                auditor.check_signed_tokens()
                node.await_level(level)
                delete_forks(auditor)
        except (Failure, OSError) as failure:
            log = node.log.read_text(errors="replace")[-3000:]
            raise Failure(f"{stage}: {failure}\nThe node's log ends:\n{log}") from failure


def passes(pico: str, archive: Path, level: int) -> bool:
    name, began = f"{archive.parent.name}/{archive.name}", time.monotonic()
    try:
        check(pico, archive, level)
    except Failure as failure:
        print(f"FAILED  {name}, {failure}", flush=True)
        return False
    print(f"ok      {name} ({time.monotonic() - began:.1f} s)", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pico", type=program, help="the binary to check")
    parser.add_argument("fixtures", nargs="*", metavar="FIXTURE", help=f"of {', '.join(STORES)}; all by default")
    parser.add_argument("--level", type=int, required=True, help="the format level that the cluster must reach")
    options = parser.parse_intermixed_args()
    archives = []
    for name in options.fixtures or STORES:
        archives += sorted(HERE.glob(f"*/{name}.tar.xz")) or parser.error(f"there is no fixture {name}")
    with ThreadPoolExecutor(len(STORES)) as pool:
        outcomes = list(pool.map(lambda archive: passes(options.pico, archive, options.level), archives))
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
