"""What every script has in common: its flags, its output, and how it fails."""

import argparse
import os
import shutil
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from servers import Failure, raise_file_limit


def program(name: str) -> str:
    """The absolute path, since servers run in folders of their own."""
    found = shutil.which(name)
    if not found:
        raise Failure(f"cannot find the program {name}")
    return os.path.abspath(found)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parser(description: str | None, *, store: bool = True) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    built = Path(__file__).resolve().parents[1] / "target/release/pico"
    flags.add_argument("--pico", type=program, default=str(built), metavar="PATH", help="default: the release build")
    if store:
        stores = ["sqlite", "postgres"]
        flags.add_argument("--store", choices=stores, default="sqlite", help="postgres holds the WAL too")
    return flags


def with_node_flags(flags: argparse.ArgumentParser) -> tuple[argparse.Namespace, list[str]]:
    """The script's own arguments, and the rest, which are for `pico serve`."""
    flags.allow_abbrev = False
    return flags.parse_known_args()


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def cell(value: str | float | None) -> str:
    if value is None or isinstance(value, str):
        return " ".join((value or "").replace("|", "/").split())
    decimals = 0 if isinstance(value, int) or abs(value) >= 100 else 1 if abs(value) >= 10 else 2
    return f"{value:,.{decimals}f}"


def row(*values: str | float | None) -> None:
    print("|", " | ".join(map(cell, values)), "|", flush=True)


def header(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def run(main: Callable[[], None]) -> None:
    """SIGTERM unwinds as Ctrl-C does, so that servers are stopped and folders removed."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    raise_file_limit()
    try:
        main()
    except Failure as failure:
        sys.exit(f"{Path(sys.argv[0]).name}: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
