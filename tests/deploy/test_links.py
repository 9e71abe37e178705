"""Every relative link in the Markdown files leads to a file, and every anchor to a heading."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

from support import ROOT


def pages(folder):
    """Leaves out what is built or installed, and links to other folders."""
    for path in folder.iterdir():
        if path.suffix == ".md":
            yield path
        elif path.is_dir() and not path.is_symlink() and not re.fullmatch(r"\..*|target|node_modules", path.name):
            yield from pages(path)


def prose(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them: a heading that comes again gets a number."""
    seen = Counter()
    for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE):
        text = re.sub(r"\]\(.*?\)", "", heading)
        anchor = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def broken_links(page):
    for link in re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page))):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (url.fragment and url.fragment not in anchors(target)):
            yield link


def test_links_resolve():
    found = {page.relative_to(ROOT): list(broken_links(page)) for page in pages(ROOT)}
    assert Path("docs/reference/cli.md") in found
    assert not [f"{page}: {link}" for page, links in found.items() for link in links]


def test_broken_links_are_found(folder):
    page = folder / "page.md"
    page.write_text(
        "# `pico.read`\n# Twice\n# Twice\n```sh\n# comment [a](code.md)\n```\n"
        "[a](#picoread) [b](page.md#twice-1) [`c`](gone.md) [d](page.md#gone) [e](#comment)\n"
    )
    assert list(broken_links(page)) == ["gone.md", "page.md#gone", "#comment"]
