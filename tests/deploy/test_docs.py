"""The commands of the README's first screen and of the quick start, taken from the Markdown.

Every command must succeed, and one in a `console` block must print what the page shows. Two things
differ from a reader's terminal: the default addresses are mapped to free ones, and nothing is
built. `cargo run` runs the binary under test, and `cargo install` puts that on the PATH.
"""

import os
import re
import shlex
import signal
import subprocess

import pytest

from support import PICO, ROOT, Process, code_blocks, local_port, own_address, run

CARGO = f"""#!/bin/sh
case "$*" in
  "run --release -- "*) shift 3 && exec {shlex.quote(PICO)} "$@" ;;
  "install --path crates/cli"*) ln -s {shlex.quote(PICO)} "$HOME/bin/pico" ;;
  *) echo "there is no stand-in for cargo $*" >&2 && exit 1 ;;
esac
"""


def commands(markdown):
    """Each command, with the output that is shown for it, or None if its block shows none."""
    for language, text in code_blocks(markdown):
        text = text.replace("\\\n", "")
        if language == "console":
            yield from re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE)
        elif language == "sh":
            yield from ((line, None) for line in text.splitlines() if line)


class Terminal:
    def __init__(self, cleanup, folder):
        self.cleanup, self.address, self.node = cleanup, own_address(), None
        (folder / "bin").mkdir()
        (folder / "bin/cargo").write_text(CARGO)
        (folder / "bin/cargo").chmod(0o755)
        env = {
            "PATH": f"{folder}/bin:{os.environ['PATH']}",
            "HOME": str(folder),
            "PICO_LISTEN": self.local("127.0.0.1:4437"),
            "PICO_ADMIN_LISTEN": self.local("127.0.0.1:9090"),
            "PICO_KAFKA_LISTEN": self.local("127.0.0.1:9092"),
            "PICO_ENDPOINT": self.local("http://127.0.0.1:4437"),
            "PICO_ADMIN_ENDPOINT": self.local("http://127.0.0.1:9090"),
        }
        self.options = {"env": env, "cwd": folder}

    def local(self, text):
        pattern = r"(?:127\.0\.0\.1|localhost):(\d+)"
        return re.sub(pattern, lambda match: f"{self.address}:{local_port(match[1])}", text)

    def run(self, command):
        shell = ["bash", "-o", "pipefail", "-c", self.local(command)]
        return run(shell, stderr=subprocess.STDOUT, **self.options)

    def enter(self, command, shown):
        """Returns the output; of a command that goes on running, what it has printed so far."""
        words = shlex.split(command, comments=True)
        if "serve" in words:
            self.node = Process(self.cleanup, words, **self.options)
            self.node.until(lambda: re.search("kafka on .*\n", self.node.stdout.read_text()))
            output = self.node.stdout.read_text()
        elif words[:2] == ["pico", "tail"] and "-f" in words:
            output = self.follow(words, shown)
        else:
            output = self.run(command)
        assert shown is None or output == self.local(shown), command
        return output

    def follow(self, words, shown):
        tail = Process(self.cleanup, words, **self.options)

        def has_printed():
            if shown is None:
                # There is no telling when it has begun to listen, so append until it answers.
                self.run(f"echo new | pico append {words[2]}")
            return tail.stdout.read_text().endswith("\n")

        tail.until(has_printed)
        # Not Ctrl-C's signal, which is ignored if the tests were started in the background.
        tail.stop(signal.SIGTERM)
        return tail.stdout.read_text()


@pytest.fixture
def terminal(cleanup, folder):
    return Terminal(cleanup, folder)


def test_readme_first_screen(terminal):
    screen = (ROOT / "README.md").read_text().split("\n## ")[0]
    outputs = {
        " ".join(command.split()[:2]): terminal.enter(command, shown)
        for command, shown in commands(screen)
        # These are what runs this test.
        if not command.startswith(("scripts/test", "cargo test"))
    }
    numbers = range(1, 1001)
    assert outputs["pico read"] == "".join(f"{each - 1}\t{each}\n" for each in numbers)
    assert re.findall(r"^\d+$", outputs["kcat -b"], re.MULTILINE) == [str(each) for each in numbers]
    assert outputs["pico tail"].endswith("\tnew\n")
    assert terminal.run("pico ls") == ""


def test_quick_start(terminal, folder):
    page = (ROOT / "docs/quickstart.md").read_text()
    for command, shown in commands(page):
        terminal.enter(command, shown)
    (dashboard,) = re.findall(r"<(http://.*?)>", page)
    assert "<!doctype html>" in terminal.run(f"curl -fsS {dashboard}").lower()
    assert terminal.node.stop(signal.SIGINT) == 0
    assert (folder / "data").is_dir() and (folder / "objects").is_dir()
