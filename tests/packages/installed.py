"""What an installed `pico` must be able to do."""

import os
import re
import signal
import tomllib
from urllib.request import ProxyHandler, build_opener

from support import ROOT, Process, own_address, run

POSTGRES_18 = ROOT / ".rig/postgres/18"
VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]


def own_environment(home):
    """Gives a node and its client a loopback address that nothing else uses."""
    address = own_address()
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "PICO_LISTEN": f"{address}:16437",
        "PICO_ADMIN_LISTEN": f"{address}:16090",
        "PICO_KAFKA_LISTEN": f"{address}:16092",
        "PICO_ENDPOINT": f"http://{address}:16437",
        "PICO_ADMIN_ENDPOINT": f"http://{address}:16090",
    }


def serve(cleanup, pico, env):
    node = Process(cleanup, [pico, "serve"], env=env, cwd=env["HOME"])
    node.until(lambda: re.search("kafka on .*\n", node.stdout.read_text()))
    return node


def assert_works(cleanup, pico, env):
    """It keeps a record through a restart, and has the dashboard and the API's description inside."""
    assert run([pico, "--version"], env=env) == f"pico {VERSION}\n"
    node = serve(cleanup, pico, env)
    run([pico, "create", "/orders", "--content-type", "text/plain"], env=env)
    run([pico, "append", "/orders"], input="pizza\n", env=env)
    assert node.stop(signal.SIGTERM) == 0

    serve(cleanup, pico, env)
    assert run([pico, "read", "/orders"], env=env) == "0\tpizza\n"
    admin, opener = ROOT / "crates/admin", build_opener(ProxyHandler({}))
    for file in [admin / "openapi.json", *admin.glob("dashboard/**/*.*")]:
        with opener.open(f"{env['PICO_ADMIN_ENDPOINT']}/{file.relative_to(admin)}") as response:
            assert response.read() == file.read_bytes(), file
