"""Every way of installing, tried in temporary folders. `PICO` names the debug binary to package."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support", "installed")

from installed import POSTGRES_18
from support import PICO, ROOT


@pytest.fixture
def folder():
    """Unlike `tmp_path`, it can be entered by the user that Postgres runs as under root."""
    path = Path(tempfile.mkdtemp(prefix="pico-packages-"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


@pytest.fixture
def cleanup(folder):
    """Ends what a test has started, before its folder goes."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def packages():
    """Gives the one file that matches a pattern, among those that `scripts/package` has made."""
    with tempfile.TemporaryDirectory(prefix="pico packages ") as out:
        # The extension is built already: scripts/test installs it for this Postgres last.
        env = os.environ | {"PATH": f"{POSTGRES_18}/bin:{os.environ['PATH']}"}
        command = [ROOT / "scripts/package", "--debug", "--binary", PICO, "--out", out]
        subprocess.run(command, env=env, check=True)

        def package(pattern):
            (file,) = Path(out).glob(pattern)
            return file

        yield package
