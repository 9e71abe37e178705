//! Real servers, each started on loopback for one test and ended with it. `scripts/rig` gets them.

mod minio;
mod postgres;

use std::fs::File;
use std::net::TcpListener;
use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use tokio::process::{Child, Command};

pub use self::minio::Minio;
pub use self::postgres::{PgBouncer, PostgresServer};

/// A port below those that the system hands out, so that it stays free across a restart.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let base = 10_000 + (std::process::id() % 20) as u16 * 1000;
    let mut ports = std::iter::repeat_with(|| base + NEXT.fetch_add(1, Ordering::Relaxed));
    ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

/// A program in `folder`, with nothing of the tests' environment but the path.
fn command(program: &str, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command.env("HOME", folder).stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// Starts a server that logs to `folder`, and waits until `probe` succeeds.
async fn launch(mut server: Command, folder: &Path, mut probe: Command) -> Child {
    let path = folder.join("log");
    let log = File::options().create(true).append(true).open(&path).unwrap();
    let spawned = server.stdout(log.try_clone().unwrap()).stderr(log).spawn();
    let mut child =
        spawned.unwrap_or_else(|error| panic!("{server:?}: {error}; scripts/test installs it"));
    for _ in 0..2400 {
        if probe.output().await.unwrap().status.success() {
            return child;
        } else if child.try_wait().unwrap().is_some() {
            break;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("{server:?} did not start: {}", std::fs::read_to_string(path).unwrap());
}

/// Runs a program to its end, and returns what it printed.
async fn run(command: &mut Command) -> String {
    let output = command.output().await.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}
