"""Checks that a binary and its source tree still offer all that each release did, or lists what a release offers.

A list has a line for each thing, with its properties after it, each behind a bar. More things and more properties are
fine.
"""

import argparse
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from servers import Failure, Postgres, Sqlite, environment
from support import HERE, Node, Stores, bearer, new_root_token, postgres_server, program, request, sql, temporary_folder
from wire import Kafka

Surface = defaultdict[str, set[str]]
Fact = tuple[str, Iterable[str]]

BAR = " | "
ROUTE_ROW = re.compile(r'^ +(GET|HEAD|PUT|POST|PATCH|DELETE) "([^"]+)" \[', re.MULTILINE)
ROUTES_IN_NO_TABLE = ["GET /health", "HEAD /health", "GET /ready", "HEAD /ready", "GET /openapi.json", "GET /"]
NO_ROUTES = ["admin GET /admin/none", "admin PUT /admin/nodes", "streams GET /_groups/0/none", "streams GET /_none/0"]
HELP_ENTRY = re.compile(
    r"^ {2,6}(?:(-\w), )?(--[\w-]+|[<\[][A-Z_]+[>\]])(\[=<\S+>\]| <\S+>)?(.*(?:\n {7,}.*|\n$)*)", re.MULTILINE
)

FUNCTIONS = """
    SELECT format('sql function pico.%s(%s) | returns %s', proname, pg_get_function_arguments(oid),
                  pg_get_function_result(oid))
    FROM pg_proc WHERE pronamespace = 'pico'::regnamespace"""
COLUMNS = """
    SELECT format('sql %s pico.%s | column %s %s %s', CASE relkind WHEN 'v' THEN 'view' ELSE 'table' END, relname,
                  attnum, attname, format_type(atttypid, atttypmod))
    FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped
    WHERE relnamespace = 'pico'::regnamespace AND (relkind = 'v' OR relname = 'undeliverable')"""


def gather(facts: Iterable[Fact]) -> Surface:
    surface = Surface(set)
    for thing, properties in facts:
        surface[thing].update(properties)
    return surface


def parse(lines: Iterable[str]) -> Iterator[Fact]:
    for line in lines:
        thing, *properties = line.split(BAR)
        yield thing, properties


def help_of(pico: str, words: Sequence[str]) -> str | None:
    """None if the command line is refused. With --help at its end, no command runs."""
    ended = subprocess.run([pico, *words, "--help"], capture_output=True, text=True, check=False, env=environment())
    return None if ended.returncode else ended.stdout


def entries_of(text: str) -> Iterator[tuple[str, list[str], str]]:
    """The name, properties and description of each flag and argument in a command's help."""
    usage, position = " ".join(text.partition("Usage:")[2].partition("\n\n")[0].split()), 0
    for short, name, value, rest in HELP_ENTRY.findall(text):
        about = " ".join(rest.split())
        # A default of several words is a description, which may be reworded.
        properties = [f"{key} {word}" for key, word in re.findall(r"\[(default|env): (\S+?)\]", about)]
        listed = re.findall(r"\[possible values: (.*?)\]", about)
        values = listed[0].split(", ") if listed else re.findall(r"(?m)^ +- ([\w-]+)(?::|$)", rest)
        properties += [f"value {each}" for each in values] + [f"short {short}"] * bool(short)
        if name.startswith("--"):
            properties.append("takes a value" if value.startswith(" ") else "switch")
            is_required = f" {name} " in usage
        else:
            position += 1
            name, is_required = f"argument {position}", name.startswith("<")
        yield name, properties + ["optional"] * (not is_required), about


def helps(pico: str, words: Sequence[str] = ()) -> Iterator[tuple[list[str], str]]:
    """Each command, with its help."""
    text = help_of(pico, words) or ""
    yield list(words), text
    for name in re.findall(r"(?m)^  ([\w-]+)", text.partition("\nCommands:\n")[2].partition("\n\n")[0]):
        if name != "help":
            yield from helps(pico, [*words, name])


def command_line(pico: str) -> Iterator[Fact]:
    for words, text in helps(pico):
        command = " ".join(["pico", *words])
        yield f"command {command}", []
        for name, properties, _ in entries_of(text):
            if name != "--help":
                yield f"command {command} {name}", properties


def unlisted_candidates(pico: str, tree: Path) -> Iterator[str]:
    """Command lines that may work though no help lists them: hidden flags, aliases, and values named in prose."""
    source = "".join(path.read_text() for path in tree.glob("crates/cli/src/**/*.rs"))
    aliases = set(re.findall(r'\balias = "([^"]+)"', source))
    hidden = {name.replace("_", "-") for name in re.findall(r"\bhide = true.*\n\s*(\w+):", source)}
    # The tree may be a release's, whose pages are arranged differently.
    (security,) = tree.glob("docs/**/security.md")
    operations = set(re.findall(r"`([a-z_]+)`", security.read_text()))
    global_flags = {name for name, _, _ in entries_of(help_of(pico, []) or "")}
    for words, text in helps(pico):
        entries = {name: (properties, about) for name, properties, about in entries_of(text)}
        start = " ".join(["accepted pico", *words])
        if "\nCommands:\n" in text:
            yield from (f"{start} {alias}" for alias in aliases if f"\n  {alias} " not in text)
        yield from (f"{start} --{flag}=x" for flag in hidden | aliases if f"--{flag}" not in entries)
        for name, (properties, about) in entries.items():
            is_inherited = bool(words) and name in global_flags
            if "takes a value" in properties and not is_inherited and not help_of(pico, [*words, f"{name}=nonsense"]):
                values = aliases | set(re.findall(r"\b[a-z_]+(?::[a-z]+)?\b", about))
                values |= operations if name == "--op" else set()
                yield from (f"{start} {name}={value}" for value in values if f"value {value}" not in properties)


def route_candidates(tree: Path) -> Iterator[str]:
    yield from (f"route admin {route}" for route in ROUTES_IN_NO_TABLE)
    for method, pattern in ROUTE_ROW.findall((tree / "crates/admin/src/table.rs").read_text()):
        yield f"route admin {method} {pattern}"
    for method, pattern in ROUTE_ROW.findall((tree / "crates/http/src/table.rs").read_text()):
        yield from (f"route streams {method} {prefix}{pattern}" for prefix in ("", "/_pico", "/_ds"))
    yield from ("route admin OPTIONS /", "route streams OPTIONS /{*stream}")


def serves(node: Node, listener: str, method: str, pattern: str) -> bool:
    """Whether a request gets as far as a handler. It names a node that does not exist, so that nothing is drained."""
    node.call("PUT", "/0")
    url = node.admin_url if listener == "admin" else node.url
    path = re.sub(r"\{.*?\}", "0", pattern.replace("{node}", "999"))
    reply = request(method, url + path, b"", bearer(node.token))
    if method == "HEAD" or pattern.endswith("/"):
        return reply.status < 300
    return reply.status != 405 and not re.search(b"no such route|routes, not streams", reply.body)


def routes(node: Node, candidates: Iterable[str]) -> Iterator[Fact]:
    for route in NO_ROUTES:
        if serves(node, *route.split()):
            raise Failure(f"the answer to {route} does not show that the route is missing")
    yield from ((route, []) for route in candidates if serves(node, *route.split()[1:]))
    for path, item in request("GET", f"{node.admin_url}/openapi.json", statuses=[200]).json()["paths"].items():
        yield f"openapi {path}", [method.upper() for method in item if method not in ("servers", "parameters")]


def metrics(node: Node) -> Iterator[Fact]:
    # A group's lag is reported only once there is a group.
    node.call("POST", "/lagging", b"0", {"Pico-Create": "true"})
    node.call("PUT", "/_groups/lagging/offsets", {"offsets": {"/lagging": {"position": 0}}})
    name = ""
    for line in node.admin("/metrics").splitlines():
        if line.startswith("# TYPE "):
            name, kind = line.split()[2:]
            yield f"metric {name}", [kind]
        elif not line.startswith("#"):
            labels = re.findall(r'(\w+)="(.*?)"', line)
            yield f"metric {name}", [f"label {label}={value}" for label, value in labels if label != "le"]


def kafka_apis(node: Node) -> Iterator[Fact]:
    with closing(Kafka(node.broker, node.token)) as kafka:
        for api, versions in kafka.versions().items():
            yield f"kafka api {api}", [f"v{version}" for version in versions]


def sql_objects(postgres: Postgres) -> Iterator[Fact]:
    yield from parse(sql(postgres, FUNCTIONS, COLUMNS))


def extension(tree: Path) -> Iterator[Fact]:
    """From the source, since the binary does not hold the extension."""
    settings = (tree / "crates/pg/src/settings.rs").read_text()
    for name, default in re.findall(r'c"(pico\.\w+)"\s*=\s*c"(.*?)"', settings):
        yield f"extension setting {name}", [f"default '{default}'"]
    for script in tree.glob("crates/pg/pico--*.sql"):
        text = " ".join(script.read_text().split()).replace("( ", "(").replace(" )", ")")
        for signature, result in re.findall(r"FUNCTION (pico\.\w+\([^;]*?\)) RETURNS ([^;]*?) LANGUAGE", text):
            yield f"extension function {signature}", [f"returns {result}"]


def of_node(pico: str, postgres: Postgres | None, route_lines: Iterable[str]) -> Iterator[Fact]:
    with temporary_folder() as folder:
        token = new_root_token(pico)
        node = Node(pico, Stores(folder, postgres or Sqlite(folder)), token, [f"--auth-bootstrap-token={token}"])
        with node:
            yield from routes(node, route_lines)
            yield from metrics(node)
            yield from kafka_apis(node)
            if postgres:
                yield from sql_objects(postgres)


def observe(pico: str, tree: Path, candidates: Iterable[str], with_postgres: bool) -> Surface:
    """Neither routes nor unlisted command lines can be enumerated, so those among `candidates` are tried."""
    lines = sorted(set(candidates))
    facts = [*command_line(pico), *extension(tree)]
    facts += [(line, []) for line in lines if line.startswith("accepted ") and help_of(pico, line.split()[2:])]
    route_lines = [line for line in lines if line.startswith("route ")]
    if not with_postgres:
        return gather([*facts, *of_node(pico, None, route_lines)])
    with postgres_server() as postgres:
        return gather([*facts, *of_node(pico, postgres, route_lines)])


def in_natural_order(texts: Iterable[str]) -> list[str]:
    return sorted(texts, key=lambda text: re.sub(r"\d+", lambda number: number[0].zfill(20), text))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pico", type=program, help="the binary")
    parser.add_argument("--tree", type=Path, default=HERE.parent.parent, help="its source; this tree by default")
    parser.add_argument("--write", type=Path, metavar="FILE", help="list what they offer in FILE, and check nothing")
    parser.add_argument("--no-postgres", action="store_true", help="leave out the SQL functions and views")
    options = parser.parse_args()
    if options.write:
        candidates = [*unlisted_candidates(options.pico, options.tree), *route_candidates(options.tree)]
        found = observe(options.pico, options.tree, candidates, not options.no_postgres)
        lines = [BAR.join([thing, *in_natural_order(found[thing])]) for thing in in_natural_order(found)]
        options.write.write_text("\n".join(lines) + "\n")
        return 0
    lines = [line for path in HERE.glob("*/surface.txt") for line in path.read_text().splitlines()]
    wanted = gather(parse(line for line in lines if not (options.no_postgres and line.startswith("sql "))))
    if not wanted:
        raise Failure("there is no surface.txt")
    found = observe(options.pico, options.tree, wanted, not options.no_postgres)
    gaps = [
        BAR.join([thing, *in_natural_order(properties - found[thing])]) if thing in found else thing
        for thing, properties in wanted.items()
        if thing not in found or properties - found[thing]
    ]
    for gap in gaps:
        print(f"MISSING {gap}")
    print(f"{'FAILED' if gaps else 'ok':8}the released surface: {len(wanted) - len(gaps)} of {len(wanted)} things")
    return 1 if gaps else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(f"surface: {failure}")
