"""What the release checks add to the benchmarks' servers: MinIO, SQL, and nodes with auth on."""

import hashlib
import hmac
import http.client
import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from xml.etree import ElementTree

import servers
from servers import HOST, Failure, Postgres, Server, Sqlite, environment, free_ports, output_of

HERE = Path(__file__).resolve().parent
STORES = ("sqlite", "bucket-wal", "postgres-wal")
S3_KEY, S3_SECRET, BUCKET = "test-key-id", "test-secret-key", "streams"
S3_ENVIRONMENT = {"AWS_ACCESS_KEY_ID": S3_KEY, "AWS_SECRET_ACCESS_KEY": S3_SECRET, "AWS_EC2_METADATA_DISABLED": "true"}


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Failure(f"{what}: found {str(found)[:600]}, and expected {str(wanted)[:600]}")


def wait_for(what: str, look: Callable[[], object], wanted: object = True, seconds: float = 30) -> None:
    deadline = time.monotonic() + seconds
    while (found := look()) != wanted and time.monotonic() < deadline:
        time.sleep(0.05)
    expect(f"{what}, after {seconds} s", found, wanted)


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


def request(
    method: str, url: str, body: bytes = b"", headers: Mapping[str, str] | None = None, statuses: Sequence[int] = ()
) -> Reply:
    """Fails unless the answer has one of `statuses`, if any are given."""
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.netloc, timeout=30)) as connection:
        connection.request(method, url.partition(parts.netloc)[2], body, dict(headers or {}))
        response = connection.getresponse()
        reply = Reply(response.status, response.headers, response.read())
    if statuses and reply.status not in statuses:
        raise Failure(f"{method} {parts.path} got {reply.status}, and not {statuses[0]}: {reply.body[:300]!r}")
    return reply


@contextmanager
def temporary_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="pico-release-") as folder:
        yield Path(folder)


def sql(postgres: Postgres, *statements: str) -> list[str]:
    """Runs the statements in one transaction, and gives the lines of their results."""
    command = ["psql", "-XAtq1", "-v", "ON_ERROR_STOP=1", postgres.url]
    return output_of([*command, *(f"--command={statement}" for statement in statements)]).splitlines()


class Minio(Server):
    """A new server with one bucket."""

    def __init__(self, folder: Path) -> None:
        (port,) = free_ports(1)
        command = ["minio", "server", "--quiet", "--address", f"{HOST}:{port}", "--certs-dir", "certs", "data"]
        switches = dict.fromkeys(["MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"], "off")
        super().__init__(
            command, port, folder, {"MINIO_ROOT_USER": S3_KEY, "MINIO_ROOT_PASSWORD": S3_SECRET, **switches}
        )
        self.uri = f"s3://{BUCKET}?region=us-east-1&endpoint={self.url}"

    def ask_if_ready(self) -> None:
        self.call("PUT", "")

    def call(self, method: str, key: str, body: bytes = b"", query: str = "") -> bytes:
        """A request with AWS's signature, version 4. Neither `key` nor `query` may need escaping."""
        path, now = f"/{BUCKET}/{key}", time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        digest = hashlib.sha256(body).hexdigest()
        headers = {"host": f"{HOST}:{self.port}", "x-amz-content-sha256": digest, "x-amz-date": now}
        names, scope = ";".join(headers), f"{now[:8]}/us-east-1/s3/aws4_request"
        canonical = [method, path, query, *(f"{name}:{value}" for name, value in headers.items()), "", names, digest]
        signed = ["AWS4-HMAC-SHA256", now, scope, hashlib.sha256("\n".join(canonical).encode()).hexdigest()]
        signature = f"AWS4{S3_SECRET}".encode()
        for part in [*scope.split("/"), "\n".join(signed)]:
            signature = hmac.digest(signature, part.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={S3_KEY}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
        )
        return request(method, f"{self.url}{path}?{query}", body, headers, [200, 204]).body

    def objects(self) -> dict[str, bytes]:
        listing = ElementTree.fromstring(self.call("GET", "", query="list-type=2"))
        expect("whether the bucket's listing is cut short", listing.findtext("{*}IsTruncated"), "false")
        keys = [key.text or "" for key in listing.iterfind("{*}Contents/{*}Key")]
        return {key: self.call("GET", key) for key in keys}


@contextmanager
def postgres_server() -> Iterator[Postgres]:
    with temporary_folder() as folder:
        postgres = Postgres(folder)
        with postgres:
            yield postgres


@dataclass
class Stores:
    """Where a cluster keeps things. With SQLite, all of it is in `folder`."""

    folder: Path
    catalog: Sqlite | Postgres
    minio: Minio | None = None

    @property
    def postgres(self) -> Postgres | None:
        return self.catalog if isinstance(self.catalog, Postgres) else None


@contextmanager
def new_stores(kind: str) -> Iterator[Stores]:
    """Empty stores of one of the kinds in `STORES`."""
    with ExitStack() as stack:
        folder = stack.enter_context(temporary_folder())
        if kind == "sqlite":
            yield Stores(folder, Sqlite(folder))
            return
        postgres = stack.enter_context(postgres_server())
        minio = Minio(stack.enter_context(temporary_folder()))
        stack.enter_context(minio)
        postgres.flags = ["--meta-url", postgres.url, "--storage", minio.uri]
        if kind == "postgres-wal":
            postgres.flags += ["--wal", postgres.url]
        yield Stores(folder, postgres, minio)


def new_root_token(pico: str) -> str:
    return output_of([pico, "admin", "tokens", "generate"]).strip()


class Node(servers.Node):
    """`pico serve` with auth on, and the Pico protocol at the root. Its requests carry `token`."""

    protocol = "pico"

    def __init__(
        self, pico: str, stores: Stores, token: str, flags: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> None:
        flags = ["--auth", "required", "--webhook-allow-loopback", *flags]
        super().__init__(pico, stores.folder, stores.catalog, flags, {**S3_ENVIRONMENT, **(env or {})})
        self.pico, self.token, self.admin_url = pico, token, f"http://{HOST}:{self.admin_port}"
        self.log = stores.folder / f"node-{self.port}.log"

    def call(
        self,
        method: str,
        path: str,
        body: object = b"",
        headers: Mapping[str, str] | None = None,
        statuses: Sequence[int] = (200, 201, 204),
    ) -> Reply:
        """A request to the listener that `path` belongs to. A body that is not bytes is sent as JSON."""
        url = self.admin_url if path.startswith("/admin/") else self.url
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        return request(method, url + path, content, {**bearer(self.token), **(headers or {})}, statuses)

    def get(self, path: str) -> Any:
        return self.call("GET", path).json()

    def admin(self, path: str) -> str:
        return request("GET", self.admin_url + path, b"", bearer(self.token), [200]).body.decode()

    def kill(self) -> None:
        self.check_alive()
        self.process.kill()
        self.process.wait()

    def stop(self) -> None:
        self.check_alive()
        self.process.terminate()
        if self.process.wait(60):
            raise Failure(f"the node did not stop cleanly: {self.last_words()}")

    def level(self) -> int:
        """The cluster's format level. A binary that knows only level 1 does not report it."""
        return int(self.get("/admin/cluster").get("formatLevel", 1))

    def await_level(self, level: int) -> None:
        wait_for("the cluster's format level", self.level, level, 15)
        levels = {node.get("formatLevel", 1) for node in self.get("/admin/nodes")["items"]}
        expect("the nodes' format levels", levels, {level})

    def check_deeply(self) -> None:
        command = [self.pico, "admin", "check", "--deep", "--admin-endpoint", self.admin_url]
        env = environment({"PICO_ADMIN_TOKEN": self.token})
        ended = subprocess.run(command, capture_output=True, text=True, check=False, env=env, timeout=120)
        if ended.returncode:
            raise Failure(f"pico admin check --deep exited with {ended.returncode}: {ended.stdout}{ended.stderr}")


def bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def program(path: str) -> str:
    """An argument that names a binary, made absolute because servers run in folders of their own."""
    return str(Path(path).resolve())
