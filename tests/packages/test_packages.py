"""The files that `scripts/package` makes."""

import os
import re
import shutil
import signal
import sys

import pytest

from installed import POSTGRES_18, VERSION, assert_works, own_environment, serve
from support import PICO, ROOT, Process, attempt, code_blocks, run

NOBODY = 65534


def unpack(tarball, folder):
    run(["tar", "-xzf", tarball, "--strip-components=1", "-C", folder])


def first_example(readme, language):
    blocks = code_blocks((ROOT / readme).read_text())
    return next(text for each, text in blocks if each == language)


def pip_install(folder, *packages):
    run([sys.executable, "-m", "venv", "--without-pip", folder])
    run([sys.executable, "-m", "pip", "--python", folder, "install", "--no-compile", *packages])


def test_checksums_cover_every_package(packages):
    out = packages("SHA256SUMS").parent
    checked = run(["sha256sum", "--check", "SHA256SUMS"], cwd=out).splitlines()
    assert sorted(checked) == sorted(f"{file.name}: OK" for file in out.glob("pico*"))
    assert len(checked) == 7 and all(VERSION in line for line in checked)


def test_tarball_has_the_binary_completions_and_man_pages(packages, cleanup, folder):
    unpack(packages(f"pico-{VERSION}-linux-*.tar.gz"), folder)
    env = own_environment(folder)
    assert_works(cleanup, folder / "bin/pico", env)

    complete = """
        source share/bash-completion/completions/pico
        COMP_WORDS=(pico serve --meta-u) COMP_CWORD=2 && _pico pico --meta-u serve
        echo "${COMPREPLY[@]}"
    """
    assert run(["bash", "-c", complete], cwd=folder) == "--meta-url\n"
    assert (folder / "share/zsh/site-functions/_pico").read_text().startswith("#compdef pico")
    assert "complete -c pico" in (folder / "share/fish/vendor_completions.d/pico.fish").read_text()

    env |= {"MANPATH": f"{folder}/share/man", "MANWIDTH": "1000"}
    assert "pico-serve(1)" in run(["man", "pico"], env=env)
    assert "PICO_META_URL" in run(["man", "pico-serve"], env=env)


class Debian:
    """A folder that dpkg takes for the root of a system. nano's `pico` is installed in it."""

    def __init__(self, root):
        self.root = root
        for each in ["usr/bin", "etc/alternatives", "var/lib/dpkg/alternatives", "var/log"]:
            (root / each).mkdir(parents=True)
        (root / "usr/bin/nano").touch()
        nano = ["--install", "/usr/bin/pico", "pico", "/usr/bin/nano", "10"]
        run(["update-alternatives", "--root", root, *nano])
        # This system's own libraries meet the package's dependencies.
        libraries = run(["dpkg-query", "--status", "libc6", "libgcc-s1"]).split("\n\n")
        kept = r"^(?:Package|Status|Version|Architecture|Maintainer|Description): .*\n"
        entries = ["".join(re.findall(kept, each, re.MULTILINE)) for each in libraries]
        (root / "var/lib/dpkg/status").write_text("\n".join(entries))

    def dpkg(self, *arguments):
        options = [f"--root={self.root}", f"--log={self.root}/var/log/dpkg.log"]
        run(["dpkg", *options, "--force-script-chrootless,not-root", *arguments])

    def file(self, path):
        """Follows links as a process inside the root would."""
        file = self.root / path.lstrip("/")
        return self.file(os.readlink(file)) if file.is_symlink() else file


def test_deb_installs_a_unit_that_serves_and_gives_the_name_back_to_nano(packages, cleanup, folder):
    system, deb = Debian(folder / "root"), packages("*.deb")
    system.dpkg("--install", deb)
    unit = system.file("/usr/lib/systemd/system/pico.service").read_text()
    pico = system.file(re.search(r"^ExecStart=(\S+) serve$", unit, re.MULTILINE)[1])
    assert system.file("/usr/bin/pico") == pico
    assert "pico-serve(1)" in run(["man", "-l", system.file("/usr/share/man/man1/pico.1.gz")])

    token_file = system.file(re.search(r"^LoadCredential=root.token:(.*)", unit, re.MULTILINE)[1])
    assert token_file.stat().st_mode & 0o777 == 0o600
    token = token_file.read_text()
    unit = unit.replace("%S", f"{system.root}/var/lib").replace("%d", str(token_file.parent))
    env = own_environment(folder) | dict(re.findall(r"^Environment=(\w+)=(.*)", unit, re.MULTILINE))
    assert_works(cleanup, pico, env | {"PICO_TOKEN": token.strip()})
    assert "token" in attempt([pico, "read", "/orders"], env=env).stderr

    system.dpkg("--install", deb)
    assert system.file("/usr/bin/pico") == pico
    system.dpkg("--purge", "pico-server")
    assert system.file("/usr/bin/pico").name == "nano" and not pico.exists()
    assert token_file.read_text() == token and system.file("/var/lib/pico/meta.db").exists()


def test_wheel_puts_pico_on_the_path(packages, cleanup, folder):
    pip_install(folder / "venv", "--no-index", packages("pico_server-*.whl"))
    env = own_environment(folder) | {"PATH": f"{folder}/venv/bin"}
    assert_works(cleanup, "pico", env)


def test_python_sdk_runs_its_first_example(packages, cleanup, folder):
    """`build` makes the wheel from the source package, so this covers both."""
    pip_install(folder / "venv", packages("pico_client-*.whl"))
    assert list(folder.glob("venv/lib/*/site-packages/pico_client/py.typed"))
    env = own_environment(folder)
    serve(cleanup, PICO, env)
    example = first_example("sdk/python/README.md", "python")
    example = example.replace("http://127.0.0.1:4437", env["PICO_ENDPOINT"])
    assert env["PICO_ENDPOINT"] in example
    output = run([folder / "venv/bin/python", "-c", example], env=env, cwd=folder)
    assert output == first_example("sdk/python/README.md", "text")


def test_typescript_sdk_compiles_and_runs_its_first_example(packages, cleanup, folder):
    env = own_environment(folder)
    options = {"env": env, "cwd": folder}
    (folder / "package.json").write_text('{"type": "module"}')
    run(["npm", "install", "--offline", "--no-audit", packages("*.tgz")], **options)
    serve(cleanup, PICO, env)
    example = first_example("sdk/typescript/README.md", "ts")
    example = example.replace("http://127.0.0.1:4437", env["PICO_ENDPOINT"])
    assert env["PICO_ENDPOINT"] in example
    (folder / "main.ts").write_text(example)
    tools = ROOT / "sdk/typescript/node_modules"
    flags = ["--strict", "--module", "nodenext", "--types", "node", "--typeRoots", tools / "@types"]
    run([tools / ".bin/tsc", *flags, "main.ts"], **options)
    assert run(["node", "main.js"], **options) == "0 table-4 tea\n"


def test_extension_serves_from_the_folder_that_it_is_unpacked_in(packages, cleanup, folder):
    unpack(packages("pico-extension-*-pg18-*.tar.gz"), folder)
    home = folder / "postgres"
    home.mkdir()
    env = own_environment(home) | {"PGDATA": f"{home}/data", "PGHOST": str(home)}
    env |= {"PATH": f"{POSTGRES_18}/bin:{env['PATH']}", "PGUSER": "pico", "PGDATABASE": "postgres"}
    options = {"env": env, "cwd": home}
    if os.geteuid() == 0:
        shutil.chown(home, NOBODY, NOBODY)
        options |= {"user": NOBODY, "group": NOBODY}
    run(["initdb", "-U", "pico", "-E", "UTF8", "--locale", "C", "--no-sync"], **options)
    settings = {
        "listen_addresses": "",
        "unix_socket_directories": home,
        "dynamic_library_path": f"{folder}/lib:$libdir",
        "extension_control_path": f"{folder}/share",
        "shared_preload_libraries": "pico",
        "pico.role": "pico",
        "pico.storage": f"file://{home}/objects",
        "pico.listen": env["PICO_LISTEN"],
        "pico.admin_listen": env["PICO_ADMIN_LISTEN"],
        "pico.kafka_listen": "",
    }
    flags = [f"--{name}={value}" for name, value in settings.items()]
    postgres = Process(cleanup, ["postgres", *flags], signal.SIGQUIT, **options)
    postgres.until(lambda: attempt([PICO, "admin", "ready"], env=env).returncode == 0)

    def sql(query):
        return run(["psql", "-XAtc", query], **options)

    # The other tests have installed a copy in this Postgres's own folder.
    assert f"{folder}/lib/pico.so" in sql("SELECT pg_read_file('/proc/self/maps')")
    sql("CREATE EXTENSION pico")
    sql("SELECT pico.append('/orders', 'pizza', create_stream => true)")
    postgres.until(lambda: attempt([PICO, "read", "/orders"], env=env).stdout == "0\tpizza\n")
    assert sql("SELECT count(*) FROM pico.read('/orders')") == "1\n"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["rpm"], 2, "Usage: scripts/package"),
        (["tarball", "--out"], 2, "Usage: scripts/package"),
        (["--binary", "missing", "tarball"], 1, "missing is not a program"),
    ],
)
def test_bad_arguments_are_refused(folder, arguments, status, message):
    result = attempt([ROOT / "scripts/package", *arguments], cwd=folder)
    assert result.returncode == status and message in result.stderr
