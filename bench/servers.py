"""Starts servers on free loopback ports and in temporary folders, and reads what they use."""

import http.client
import os
import resource
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

HOST = "127.0.0.1"
MIB = 1 << 20
NOBODY = 65534
START_SECONDS = 300


class Failure(Exception):
    """There is no honest figure to report."""


def raise_file_limit() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """The caller's variables, without those that would configure pico or psql."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("PICO_", "PG"))}
    return {**kept, "PICO_CONFIG": os.devnull, **(extra or {})}


def output_of(command: Sequence[str], user: int | None = None) -> str:
    ended = subprocess.run(
        command, capture_output=True, text=True, check=False, cwd="/", env=environment(), user=user, group=user
    )
    if ended.returncode:
        raise Failure(f"{Path(command[0]).name} exited with {ended.returncode}: {ended.stderr.strip()[-500:]}")
    return ended.stdout


@contextmanager
def child(command: Sequence[str]) -> Iterator[subprocess.Popen[bytes]]:
    """A program with its stdout on a pipe, which is killed at the end of the block."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0, env=environment()) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder on a real disk: in memory, a sync would cost nothing."""
    with tempfile.TemporaryDirectory(prefix="pico-bench-", dir=os.environ.get("TMPDIR", "/var/tmp")) as folder:
        if output_of(["stat", "-f", "-c", "%T", folder]).strip() in ("tmpfs", "ramfs"):
            raise Failure(f"{folder} is in memory; set TMPDIR to a folder on a disk")
        yield Path(folder)


class Client:
    """One kept-alive HTTP connection."""

    def __init__(self, port: int) -> None:
        self.connection = http.client.HTTPConnection(HOST, port, timeout=60)

    def call(
        self, method: str, path: str, expect: Sequence[int], body: bytes = b"", headers: Mapping[str, str] | None = None
    ) -> bytes:
        self.connection.request(method, path, body, {"Content-Type": "application/octet-stream", **(headers or {})})
        response = self.connection.getresponse()
        content = response.read()
        if response.status not in expect:
            raise Failure(f"{method} {path} got {response.status}: {content[:200].decode(errors='replace')}")
        return content

    def close(self) -> None:
        self.connection.close()


class Server:
    """A process that listens on `port`, and runs for the length of a `with` block."""

    process: subprocess.Popen[bytes]
    ready_seconds: float
    user: int | None = None
    last_signal = signal.SIGKILL

    def __init__(self, command: Sequence[str], port: int, folder: Path, env: Mapping[str, str] | None = None) -> None:
        self.command, self.port, self.folder, self.env = command, port, folder, environment(env)
        self.name = Path(command[0]).name
        self.url = f"http://{HOST}:{port}"
        self.log = folder / f"{self.name}.log"

    def __enter__(self) -> None:
        self.start()

    def __exit__(self, *_: object) -> None:
        self.process.send_signal(self.last_signal)
        self.process.wait()

    def start(self) -> None:
        began = time.monotonic()
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, stdout=log, stderr=log, cwd=self.folder, env=self.env, user=self.user, group=self.user
            )
        try:
            while not succeeds(self.ask_if_ready):
                self.check_alive()
                if time.monotonic() - began > START_SECONDS:
                    raise Failure(f"{self.name} was not ready in {START_SECONDS} s: {self.last_words()}")
                time.sleep(0.005)
        except BaseException:
            self.__exit__()
            raise
        self.ready_seconds = time.monotonic() - began

    def restart(self) -> None:
        self.process.terminate()
        if self.process.wait(START_SECONDS):
            raise Failure(f"{self.name} did not stop cleanly: {self.last_words()}")
        self.start()

    def ask_if_ready(self) -> None:
        with self.client() as client:
            client.call("GET", "/missing", [404])

    def check_alive(self) -> None:
        if self.process.poll() is not None:
            raise Failure(f"{self.name} exited with {self.process.returncode}: {self.last_words()}")

    def last_words(self) -> str:
        return " ".join(self.log.read_text(errors="replace").splitlines()[-2:])[-400:] or "nothing in its log"

    def client(self) -> closing[Client]:
        return closing(Client(self.port))

    def proc(self, name: str) -> str:
        self.check_alive()
        return Path(f"/proc/{self.process.pid}/{name}").read_text()

    def resident_mib(self) -> float:
        return int(self.proc("status").partition("VmRSS:")[2].split()[0]) / 1024

    def peak_mib(self) -> float:
        return int(self.proc("status").partition("VmHWM:")[2].split()[0]) / 1024

    def forget_peak(self) -> None:
        """Makes the peak start again from the present resident size."""
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")

    def cpu_seconds(self) -> float:
        user, system = self.proc("stat").rsplit(")", 1)[1].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def succeeds(attempt: Callable[[], None]) -> bool:
    try:
        attempt()
    except (OSError, http.client.HTTPException, Failure):
        return False
    return True


class Sqlite:
    def __init__(self, folder: Path) -> None:
        self.folder, self.file = folder, folder / "data" / "meta.db"
        self.flags: list[str] = []

    def number(self, query: str) -> int:
        with closing(sqlite3.connect(f"{self.file.as_uri()}?mode=ro", uri=True, timeout=60)) as database:
            return int(database.execute(query).fetchone()[0])

    def size_bytes(self) -> int:
        return self.number("PRAGMA page_count") * self.number("PRAGMA page_size")

    def commits(self) -> int:
        """A count of the transactions that wrote, which SQLite keeps in the header of its log's index."""
        with self.file.with_name("meta.db-shm").open("rb") as index:
            return int.from_bytes(index.read(12)[8:], sys.byteorder)


class Postgres(Server):
    """A new server with default settings, for the catalog and the WAL."""

    last_signal = signal.SIGQUIT

    def __init__(self, folder: Path) -> None:
        initdb = shutil.which("initdb")
        programs = Path(initdb).resolve().parent if initdb else Path(output_of(["pg_config", "--bindir"]).strip())
        if os.geteuid() == 0:  # Postgres refuses to run as root.
            self.user = NOBODY
            os.chown(folder, NOBODY, NOBODY)
        data, (port,) = str(folder / "data"), free_ports(1)
        options = ["-U", "pico", "-A", "trust", "-E", "UTF8", "--locale", "C", "--no-sync"]
        output_of([str(programs / "initdb"), "-D", data, *options], self.user)
        super().__init__([str(programs / "postgres"), "-D", data, "-h", HOST, "-p", str(port), "-k", ""], port, folder)
        self.url = f"postgres://pico@{HOST}:{port}/postgres"
        self.flags = ["--meta-url", self.url, "--wal", self.url]

    def ask_if_ready(self) -> None:
        self.number("SELECT 1")

    def run(self, *statements: str) -> str:
        """In one session, and each in a transaction of its own."""
        return output_of(["psql", "-XAtq", "-v", "ON_ERROR_STOP=1", self.url, *(f"-c{it}" for it in statements)])

    def number(self, query: str) -> int:
        return int(self.run("SET search_path = pico", query))

    def size_bytes(self) -> int:
        """Of the catalog's tables and indexes, without the WAL's."""
        return self.number(
            "SELECT sum(pg_total_relation_size(oid)) FROM pg_class"
            " WHERE relnamespace = 'pico'::regnamespace AND relkind = 'r' AND relname NOT LIKE 'wal%'"
        )

    def commits(self) -> int:
        """A count of the transactions that wrote, since only those are given an id."""
        return self.number("SELECT pg_snapshot_xmax(pg_current_snapshot())")


class Node(Server):
    """`pico serve`, with Durable Streams at the root and a folder for its bucket."""

    protocol = "ds"

    def __init__(
        self, pico: str, folder: Path, catalog: Sqlite | Postgres, flags: Sequence[str], env: Mapping[str, str] | None
    ) -> None:
        port, self.admin_port, kafka_port = free_ports(3)
        self.catalog, self.broker = catalog, f"{HOST}:{kafka_port}"
        command = [pico, "serve", "--protocol", self.protocol, "--listen", f"{HOST}:{port}"]
        command += ["--kafka-listen", self.broker, "--admin-listen", f"{HOST}:{self.admin_port}"]
        command += [*catalog.flags, *flags]
        super().__init__(command, port, folder, env)

    def admin(self, path: str) -> str:
        with closing(Client(self.admin_port)) as client:
            return client.call("GET", path, [200]).decode()

    def ask_if_ready(self) -> None:
        self.admin("/ready")

    def metric(self, name: str) -> float:
        for line in self.admin("/metrics").splitlines():
            if line.startswith(f"pico_{name} "):
                return float(line.split()[1])
        raise Failure(f"the node has no metric {name}")

    def bucket_sizes(self) -> list[int]:
        """The size of each file in the bucket's folder, which with SQLite also holds the WAL."""
        sizes = []
        for folder, _, names in os.walk(self.folder / "objects"):
            for name in names:
                with suppress(FileNotFoundError):
                    sizes.append(Path(folder, name).stat().st_size)
        return sizes


@contextmanager
def pico_node(
    pico: str, store: str = "sqlite", flags: Sequence[str] = (), env: Mapping[str, str] | None = None
) -> Iterator[Node]:
    with ExitStack() as stack:
        folder = stack.enter_context(scratch())
        catalog = Postgres(stack.enter_context(scratch())) if store == "postgres" else Sqlite(folder)
        if isinstance(catalog, Postgres):
            stack.enter_context(catalog)
        node = Node(pico, folder, catalog, flags, env)
        with node:
            yield node


@contextmanager
def electric(program: str) -> Iterator[Server]:
    with scratch() as folder:
        (port,) = free_ports(1)
        server = Server([program, "--port", str(port), "--data-dir", str(folder / "data")], port, folder)
        with server:
            yield server
