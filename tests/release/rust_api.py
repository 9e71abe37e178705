"""Checks that the library crates still export all that each release did, or lists what a release exports.

It reads rustdoc's JSON, which scripts/check-api makes. A list has a line for each fact about a public path, and more
facts are fine. Where an addition would break a caller, one line names all the members, so that the addition changes it.
"""

import argparse
import json
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

Json = Any

# scripts/check-api names them too.
CRATES = ["pico_client", "pico_engine", "pico_node", "pico_record", "pico_token"]
# The compiler adds these, and callers cannot name them.
UNSTABLE_TRAITS = ["StructuralPartialEq", "TrivialClone"]


def tagged(value: Json) -> tuple[str, Json]:
    """The variant and content of one of rustdoc's enums."""
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


def around(before: str, parts: Iterable[str], after: str = "", between: str = ", ") -> str:
    text = between.join(parts)
    return text and before + text + after


def named(path: Json) -> str:
    """By its last segment, since the rest depends on private modules and on imports."""
    return str(path["path"]).rpartition("::")[2] + show(path["args"])


def bounds(listed: Json, before: str = ": ") -> str:
    return around(before, sorted(map(show, listed)), between=" + ")


def show(value: Json) -> str:
    """A type, a bound or generic arguments, much as in source."""
    if not value:
        return ""
    match tagged(value):
        case "generic" | "primitive" | "lifetime" | "outlives", name:
            return str(name)
        case "type" | "equality", inner:
            return show(inner)
        case "const" | "constant", constant:
            return str(constant["expr"])
        case "resolved_path", path:
            return named(path)
        case "borrowed_ref", to:
            return "&" + " ".join(filter(None, [to["lifetime"], "mut" * to["is_mutable"], show(to["type"])]))
        case "tuple", members:
            return f"({', '.join(map(show, members))})"
        case "slice", element:
            return f"[{show(element)}]"
        case "array", array:
            return f"[{show(array['type'])}; {array['len']}]"
        case "impl_trait" | "constraint", listed:
            return bounds(listed, "impl ")
        case "dyn_trait", dyn:
            traits = sorted(named(each["trait"]) for each in dyn["traits"])
            return "dyn " + " + ".join(filter(None, [*traits, dyn["lifetime"]]))
        case "trait_bound", bound:
            return ("?" if bound["modifier"] == "maybe" else "") + named(bound["trait"])
        case "use", captured:
            return f"use<{', '.join(tagged(each)[1] for each in captured)}>"
        case "qualified_path", path:
            return f"{show(path['self_type'])}::{path['name']}{show(path['args'])}"
        case "angle_bracketed", given:
            constraints = [f"{each['name']} = {show(each['binding'])}" for each in given["constraints"]]
            return around("<", [*map(show, given["args"]), *constraints], ">")
        case "parenthesized", given:
            return call(given["inputs"], given["output"])
        case "function_pointer", pointer:
            return "fn" + call([each for _, each in pointer["sig"]["inputs"]], pointer["sig"]["output"])
    raise SystemExit(f"rust_api: cannot show {value}")


def call(inputs: Json, output: Json) -> str:
    return f"({', '.join(map(show, inputs))})" + around(" -> ", [show(output)])


def generics(of: Json) -> str:
    """The parameters, with the `where` clauses among them."""
    parts = []
    for parameter in of["generics"]["params"]:
        about = tagged(parameter["kind"])[1]
        if not about.get("is_synthetic"):
            parts.append(parameter["name"] + bounds(about.get("bounds", [])))
    for kind, about in map(tagged, of["generics"]["where_predicates"]):
        is_bound = kind == "bound_predicate"
        parts.append(show(about["type"]) + bounds(about["bounds"]) if is_bound else json.dumps(about))
    return around("<", parts, ">")


class Crate:
    def __init__(self, file: Path) -> None:
        self.file, self.json = file, json.loads(file.read_text())

    def items(self, ids: Iterable[int | None]) -> list[Json]:
        """Private and hidden items are not in the index."""
        return [self.json["index"][str(each)] for each in ids if str(each) in self.json["index"]]

    def facts(self, path: str, item: Json) -> Iterator[str]:
        kind, inner = tagged(item["inner"])
        match kind:
            case "module":
                yield f"{path}: mod"
                yield from self.members(path, inner["items"])
            case "function":
                words = "async " * inner["header"]["is_async"] + "unsafe " * inner["header"]["is_unsafe"]
                inputs = inner["sig"]["inputs"]
                signature = call([each for _, each in inputs], inner["sig"]["output"])
                is_method = bool(inputs) and inputs[0][0] == "self"
                yield f"{path}: {words}fn{generics(inner)}{signature.replace('(', '(self: ', is_method)}"
                yield from [f"{path}: const fn"] * inner["header"]["is_const"]
            case "struct_field":
                yield f"{path}: field {show(inner)}"
            case "constant" | "assoc_const" | "static":
                yield f"{path}: {kind.removeprefix('assoc_')} {show(inner['type'])}"
            case "type_alias" | "assoc_type":
                yield f"{path}: type{generics(inner)}{bounds(inner.get('bounds', []))}" + around(
                    " = ", [show(inner["type"])]
                )
            case "struct" | "enum" | "variant":
                yield from self.data(path, item)
            case "trait":
                yield f"{path}: trait{generics(inner)}{bounds(inner['bounds'])}"
                yield from [f"{path}: dyn compatible"] * inner["is_dyn_compatible"]
                required = [each["name"] for each in self.items(inner["items"]) if is_required(each)]
                yield f"{path}: requires only {{{', '.join(sorted(required))}}}"
                yield from self.members(path, inner["items"])
            case _:
                yield f"{path}: {kind}"

    def data(self, path: str, item: Json) -> Iterator[str]:
        kind, inner = tagged(item["inner"])
        yield f"{path}: {kind}{'' if kind == 'variant' else generics(inner)}"
        body = inner if kind == "enum" else tagged(inner["kind"])[1]
        if isinstance(body, dict):
            ids = body["variants" if kind == "enum" else "fields"]
            is_whole = not body.get("has_stripped_variants") and not body.get("has_stripped_fields")
        else:
            ids = body or []
            is_whole = None not in ids
        if is_whole and "non_exhaustive" not in item["attrs"]:
            names = ", ".join(sorted(each["name"] for each in self.items(ids)))
            members = f"{{{names}}}" if isinstance(body, dict) else f"({names})"
            yield f"{path}: has {'no fields' if body is None else 'only ' + members}"
        yield from self.members(path, ids)
        for block in self.items(inner.get("impls", [])):
            for fact in self.implementation(path, block["inner"]["impl"]):
                yield re.sub(r"\bSelf\b", path.rpartition("::")[2], fact)

    def implementation(self, path: str, block: Json) -> Iterator[str]:
        if not block["trait"]:
            yield from self.members(path, block["items"])
            return
        trait = named(block["trait"])
        is_wanted = trait in ("Send", "Sync") if block["is_synthetic"] else trait not in UNSTABLE_TRAITS
        if is_wanted and not block["is_negative"] and not block["blanket_impl"]:
            members = [(each["name"], each["inner"].get("assoc_type")) for each in self.items(block["items"])]
            types = sorted(f"{name} = {show(about['type'])}" for name, about in members if about)
            yield f"{path}: impl{generics(block)} {trait} for {show(block['for'])}{around(' {', types, '}')}"

    def members(self, path: str, ids: Iterable[int | None]) -> Iterator[str]:
        for item in self.items(ids):
            if not (use := item["inner"].get("use")):
                yield from self.facts(f"{path}::{item['name']}", item)
            elif not (found := self.resolve(use["id"])):
                yield f"{path}::{use['name']}: use {use['source']}"
            elif use["is_glob"]:
                inner = tagged(found[1]["inner"])[1]
                yield from found[0].members(path, inner.get("items", inner.get("variants")))
            else:
                yield from found[0].facts(f"{path}::{use['name']}", found[1])

    def resolve(self, wanted: int | None) -> "tuple[Crate, Json] | None":
        """What a `pub use` names, even in another of CRATES."""
        for item in self.items([wanted]):
            return self, item
        summary = self.json["paths"].get(str(wanted))
        if summary and summary["path"][0] in CRATES:
            home = load(self.file.with_stem(summary["path"][0]))
            for key, each in home.json["paths"].items():
                if (each["path"], each["kind"]) == (summary["path"], summary["kind"]):
                    return home, home.json["index"][key]
        return None


def is_required(member: Json) -> bool:
    kind, inner = tagged(member["inner"])
    return not inner[{"function": "has_body", "assoc_const": "value", "assoc_type": "type"}[kind]]


@cache
def load(file: Path) -> Crate:
    return Crate(file)


def exported(folder: Path) -> Iterator[str]:
    for name in CRATES:
        crate = load(folder / f"{name}.json")
        yield from crate.facts(name, *crate.items([crate.json["root"]]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where rustdoc's JSON is")
    parser.add_argument("--write", type=Path, metavar="FILE", help="list what is exported in FILE, and check nothing")
    options = parser.parse_args()
    found = set(exported(options.folder))
    if options.write:
        options.write.write_text("\n".join(sorted(found, key=lambda line: line.split(": ", 1))) + "\n")
        return 0
    wanted = {line for path in Path(__file__).parent.glob("*/rust-api.txt") for line in path.read_text().splitlines()}
    if not wanted:
        raise SystemExit("rust_api: there is no rust-api.txt")
    gaps = sorted(wanted - found)
    for gap in gaps:
        print(f"MISSING {gap}")
        start = re.split(r"(?<=: )(\w+)", gap, maxsplit=1)[:2]
        for line in sorted(line for line in found - wanted if line.startswith("".join(start))):
            print(f"    now {line}")
    print(f"{'FAILED' if gaps else 'ok':8}the released Rust API: {len(wanted) - len(gaps)} of {len(wanted)} facts")
    return 1 if gaps else 0


if __name__ == "__main__":
    sys.exit(main())
