"""Processes, waiting and addresses, for both the deployment files and the docs.

Each stand-in for a machine gets a random loopback address of its own. Other tests listen on
127.0.0.1, so its ports are free without a search that could race with them.
"""

import os
import re
import secrets
import signal
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PICO = str(Path(os.environ["PICO"]).resolve())
# How long to wait for something that should happen at once. Only a failure waits it out.
PATIENCE_SEC = 60


def own_address():
    return "127." + ".".join(str(1 + secrets.randbelow(254)) for _ in range(3))


def local_port(port):
    return 16000 + int(port) % 1000


def eventually(check):
    """Repeats `check` until it returns something true, and returns that."""
    deadline = time.monotonic() + PATIENCE_SEC
    while not (result := check()):
        assert time.monotonic() < deadline, "it should have happened by now"
        time.sleep(0.03)
    return result


def attempt(command, **options):
    options = {"input": "", "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run(command, text=True, timeout=PATIENCE_SEC, check=False, **options)


def run(command, **options):
    """The stdout of a command that must succeed."""
    result = attempt(command, **options)
    assert result.returncode == 0, f"{command}: {result.stdout}{result.stderr or ''}"
    return result.stdout


def code_blocks(markdown):
    """The language and the text of each."""
    return re.findall(r"^```(\w+)\n(.*?)^```$", markdown, re.MULTILINE | re.DOTALL)


class Process:
    """A command that runs until it is stopped, or until `cleanup` sends it `last_signal`."""

    def __init__(self, cleanup, command, last_signal=signal.SIGKILL, **options):
        logs = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.stdout, self.stderr = logs / "stdout", logs / "stderr"
        with self.stdout.open("w") as stdout, self.stderr.open("w") as stderr:
            self.child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, **options
            )
        # pytest shows it if the test fails.
        cleanup.callback(lambda: print(command, self.stderr.read_text()))
        cleanup.callback(self.stop, last_signal)

    def until(self, check):
        def check_while_running():
            assert self.child.poll() is None, self.stderr.read_text()
            return check()

        return eventually(check_while_running)

    def stop(self, number):
        self.child.send_signal(number)
        return self.child.wait(PATIENCE_SEC)
