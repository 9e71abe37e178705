import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support", "containers")


@pytest.fixture
def folder():
    """Unlike `tmp_path`, it can be entered by the user that Postgres runs as under root."""
    path = Path(tempfile.mkdtemp(prefix="pico-deploy-"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


@pytest.fixture
def cleanup(folder):
    """Ends what a test has started, before its folder goes."""
    with ExitStack() as stack:
        yield stack
