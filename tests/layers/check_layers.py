"""Checks that the top-level modules of each crate depend on each other in one direction only.

Usage: python3 tests/layers/check_layers.py [CRATES_DIRECTORY]

Prints each cycle, with the file behind each dependency in it, and exits with 1 if there is one.

A folder with its submodules counts as one module. A name that the crate's root imports or re-exports
counts as the module that it comes from. Code under `#[cfg(test)]` is ignored. Only `crate::` and
`super::` paths are read, so calling a method that another module implements is not a dependency.
"""

import re
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path

# For each module, the modules that it uses, each with the first file that does so.
Graph = dict[str, dict[str, Path]]

COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | \b[bc]?r(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])'""",
    re.DOTALL | re.VERBOSE,
)
TOKEN = re.compile(r"\w+|::|\S")
TEST_ONLY = ["#", "[", "cfg", "(", "test", ")", "]"]
NESTING = {"{": 1, "(": 1, "[": 1, "}": -1, ")": -1, "]": -1}


def item_end(tokens: list[str], start: int) -> int:
    """The index after the item, field or statement that begins at `start`."""
    depth = 0
    for at in range(start, len(tokens)):
        depth += NESTING.get(tokens[at], 0)
        if depth < 0:
            return at
        if depth == 0 and tokens[at] in (";", ",", "}"):
            return at + 1
    return len(tokens)


def read_tokens(file: Path) -> list[str]:
    """The tokens of a Rust file, without comments, literals and test-only items."""
    tokens: list[str] = TOKEN.findall(COMMENT_OR_LITERAL.sub(" ", file.read_text(encoding="utf-8")))
    kept = []
    at = 0
    while at < len(tokens):
        if tokens[at : at + len(TEST_ONLY)] == TEST_ONLY:
            at = item_end(tokens, at)
        else:
            kept.append(tokens[at])
            at += 1
    return kept


def first_segments(tokens: list[str], start: int) -> Iterator[str]:
    """The first segment of each path in the tree at `start`: `a` and `c` for `{a::b, c::{d, e}}`."""
    if tokens[start] != "{":
        yield tokens[start]
        return
    depth = 0
    for at in range(start, item_end(tokens, start) - 1):
        depth += NESTING.get(tokens[at], 0)
        if depth == 1 and tokens[at] in ("{", ","):
            yield tokens[at + 1]


def root_names(tokens: list[str], depth: int) -> Iterator[str]:
    """The names that a file takes from its crate's root. Its module is `depth` levels below the root."""
    inline_module_ends: list[int] = []
    for at, token in enumerate(tokens):
        if token == "mod" and tokens[at + 2 : at + 3] == ["{"]:
            inline_module_ends.append(item_end(tokens, at))
        elif token in ("crate", "super"):
            levels = depth + sum(at < end for end in inline_module_ends)
            prefix = ["crate", "::"] if token == "crate" else ["super", "::"] * levels
            if tokens[at : at + len(prefix)] == prefix:
                yield from first_segments(tokens, at + len(prefix))


def module_files(file: Path, folder: Path) -> Iterator[tuple[str, Path]]:
    """The name and file of each module that `file` declares, whose files are in `folder`."""
    for name in re.findall(r"\bmod (\w+) ;", " ".join(read_tokens(file))):
        flat = folder / f"{name}.rs"
        yield name, flat if flat.exists() else folder / name / "mod.rs"


def files_below(file: Path, folder: Path, depth: int) -> Iterator[tuple[Path, int]]:
    """A module's file and those of all its submodules, each with its depth below the crate's root."""
    yield file, depth
    for name, child in module_files(file, folder):
        yield from files_below(child, folder / name, depth + 1)


def name_owners(root: Path, modules: set[str]) -> dict[str, str]:
    """Maps each name in the crate's root to the top-level module that it comes from."""
    owners = {}
    for module, tree in re.findall(r"\buse (?:self :: |crate :: )?(\w+) :: ([^;]*);", " ".join(read_tokens(root))):
        if module in modules:
            owners.update(dict.fromkeys(re.findall(r"\b(\w+) (?!::|as )", tree), module))
    return owners | {module: module for module in modules}


def dependencies(root: Path) -> Graph:
    """The dependencies between the top-level modules of the crate whose root file is `root`."""
    modules = dict(module_files(root, root.parent))
    owners = name_owners(root, set(modules))
    graph: Graph = {module: {} for module in modules}
    for module, top_file in modules.items():
        for file, depth in files_below(top_file, root.parent / module, 1):
            for name in root_names(read_tokens(file), depth):
                owner = owners.get(name, module)
                if owner != module:
                    graph[module].setdefault(owner, file)
    return graph


def shortest_cycle(graph: Graph, start: str) -> list[str]:
    """The modules on the shortest way from `start` back to itself. Empty if there is none."""
    paths, seen = deque([[start]]), {start}
    while paths:
        path = paths.popleft()
        if start in graph[path[-1]]:
            return path
        for module in sorted(graph[path[-1]].keys() - seen):
            seen.add(module)
            paths.append([*path, module])
    return []


def cycles(graph: Graph) -> list[list[str]]:
    """The shortest cycle through each module that is on one, without repeats."""
    found = [shortest_cycle(graph, module) for module in sorted(graph)]
    return list({frozenset(cycle): cycle for cycle in found if cycle}.values())


def main() -> int:
    crates = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[2] / "crates"
    roots = sorted([*crates.glob("*/src/lib.rs"), *crates.glob("*/src/main.rs")])
    if not roots:
        sys.exit(f"there are no crates in {crates}")
    status = 0
    for root in roots:
        graph = dependencies(root)
        for cycle in cycles(graph):
            status = 1
            print(f"{root.parents[1].name}: modules form a cycle: {' -> '.join([*cycle, cycle[0]])}")
            for user, used in zip(cycle, [*cycle[1:], cycle[0]], strict=True):
                print(f"  {graph[user][used].relative_to(crates)} uses {used}")
    return status


if __name__ == "__main__":
    sys.exit(main())
