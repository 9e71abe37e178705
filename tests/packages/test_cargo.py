"""Building from what cargo gets: the packaged crates, and a Git URL.

Both builds reuse the dependencies that the other tests have compiled. That takes the checkout's build
folder, its settings, and the one feature that those tests add. `cargo package` would by itself build
each crate against dependencies of its own, which takes too long for CI.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

from installed import VERSION, assert_works, own_environment
from support import PICO, ROOT, run

PRIVATE = {"pico-fuzz", "pico-sim", "pico-testkit"}


def cargo(folder, *arguments, **options):
    return subprocess.run(
        ["cargo", *arguments, "--target-dir", folder / "target"],
        stdout=subprocess.PIPE,
        check=True,
        **{"cwd": folder} | options,
    ).stdout


def build(folder, *arguments):
    """Runs a cargo command that compiles. Its binary goes to `folder`, and not over the one under test."""
    env = os.environ | {"CARGO_BUILD_BUILD_DIR": str(Path(PICO).parents[1])}
    env |= {"CARGO_INCREMENTAL": "0", "CARGO_PROFILE_DEV_DEBUG": "false"}
    flags = ["--config", ROOT / ".cargo/config.toml", "--features", "tokio/test-util"]
    output = cargo(folder, *arguments, *flags, "--message-format=json-render-diagnostics", env=env)

    # No later build can use these libraries, which would pile up in the build folder.
    for message in map(json.loads, output.splitlines()):
        if message.get("target", {}).get("name", "").startswith("pico_"):
            for file in message["filenames"]:
                Path(file).unlink()


def test_packaged_crates_build_with_nothing_from_the_checkout(cleanup, folder):
    flags = ["--workspace", "--locked", "--allow-dirty", "--no-verify", "--exclude-lockfile"]
    cargo(folder, "package", *flags, cwd=ROOT)
    crates = {}
    for file in folder.glob("target/package/*.crate"):
        if (name := file.stem.removesuffix(f"-{VERSION}")) not in PRIVATE:
            # With the archives' fixed times, cargo would take changed files for unchanged ones.
            run(["tar", "--touch", "-xzf", file], cwd=folder)
            crates[name] = file.stem
    assert (folder / crates["pico-client"] / "guides/conversations.md").is_file()

    manifest = f'[workspace]\nresolver = "3"\nmembers = {json.dumps(list(crates.values()))}\n'
    manifest += "[patch.crates-io]\n"
    manifest += "".join(f'{name}.path = "{path}"\n' for name, path in crates.items())
    checkout = (ROOT / "Cargo.toml").read_text()
    (folder / "Cargo.toml").write_text(manifest + checkout[checkout.index("[profile.") :])
    shutil.copy(ROOT / "Cargo.lock", folder)
    build(folder, "build", "--offline", "-p", "pico-cli")
    assert_works(cleanup, folder / "target/debug/pico", own_environment(folder))


def test_cargo_installs_from_a_git_url(cleanup, folder):
    """The repository has one commit, of the checkout as it is now."""
    repository = folder / "pico.git"
    run(["git", "init", "--quiet", "--bare", repository])
    git = ["git", "--git-dir", repository, "--work-tree", ROOT]
    env = own_environment(folder)
    run([*git, "add", "--all"], env=env, cwd=ROOT)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    run([*git, *author, "commit", "--quiet", "--message", "Snapshot"], env=env, cwd=ROOT)

    source = ["--git", repository.as_uri(), "pico-cli"]
    build(folder, "install", "--locked", *source, "--debug", "--root", folder)
    assert_works(cleanup, folder / "bin/pico", env)
