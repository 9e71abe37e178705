//! Runs `pico` as a server and as a command.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use pico_client::{Client, Position, Stream};
pub(crate) use pico_testkit::free_port;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

pub(crate) const PICO: &str = env!("CARGO_BIN_EXE_pico");
/// Only there so that a hang is a failure.
const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("it should have happened by now")
}

/// Polls until `check` holds.
pub(crate) async fn eventually(mut check: impl AsyncFnMut() -> bool) {
    in_time(async {
        while !check().await {
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    })
    .await;
}

/// A program in `folder`, with nothing of the environment that the tests run in.
pub(crate) fn program(program: &str, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .current_dir(folder)
        .env_clear()
        .env("PICO_CONFIG", folder.join("config.toml"))
        .kill_on_drop(true);
    command.env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub(crate) fn send_signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), signal).unwrap();
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) bytes: Vec<u8>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Ran {
    pub(crate) async fn of(mut child: Child, input: &[u8]) -> Self {
        let stdin = child.stdin.take();
        let feed = async {
            if let Some(mut stdin) = stdin {
                let _ = stdin.write_all(input).await;
            }
        };
        let output =
            in_time(async { tokio::join!(child.wait_with_output(), feed).0.unwrap() }).await;
        let [out, err] = [&output.stdout, &output.stderr]
            .map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        Self { code: output.status.code(), bytes: output.stdout, out, err }
    }

    #[track_caller]
    pub(crate) fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub(crate) fn fails(self, code: i32, text: &str) -> Self {
        assert!(
            self.code == Some(code) && self.err.contains(text),
            "{:?}: {}",
            self.code,
            self.err
        );
        self
    }
}

/// A `pico serve`, which may be stopped and started again on the same ports.
pub(crate) struct Node {
    pub(crate) process: Option<(Child, Lines<BufReader<ChildStdout>>)>,
    pub(crate) folder: TempDir,
    pub(crate) url: String,
    pub(crate) admin_url: String,
    pub(crate) kafka: String,
    /// What runs it, ending in its own path.
    pub(crate) launcher: Vec<String>,
    pub(crate) args: Vec<String>,
    /// For it, and for commands against it.
    pub(crate) env: Vec<(String, String)>,
}

impl Node {
    /// Flags are separated by spaces.
    pub(crate) fn new(flags: &str) -> Self {
        let [address, admin, kafka] = [(); 3].map(|()| format!("127.0.0.1:{}", free_port()));
        let scheme = if flags.contains("--tls-certificate") { "https" } else { "http" };
        let args = format!(
            "serve --listen {address} --admin-listen {admin} --kafka-listen {kafka} {flags}"
        );
        Self {
            process: None,
            folder: tempfile::tempdir().unwrap(),
            url: format!("{scheme}://{address}"),
            admin_url: format!("{scheme}://{admin}"),
            kafka,
            launcher: vec![PICO.to_owned()],
            args: args.split_whitespace().map(str::to_owned).collect(),
            env: Vec::new(),
        }
    }

    pub(crate) async fn started(flags: &str) -> Self {
        let mut node = Self::new(flags);
        node.start().await;
        node
    }

    pub(crate) fn serve(&self) -> Command {
        let mut command = program(&self.launcher[0], self.folder.path());
        command.args(&self.launcher[1..]).args(&self.args).envs(self.env.iter().cloned());
        command
    }

    pub(crate) async fn start(&mut self) {
        let log = std::fs::File::options()
            .create(true)
            .append(true)
            .open(self.folder.path().join("log"))
            .unwrap();
        let mut child = self.serve().stderr(log).spawn().unwrap();
        let mut stdout = BufReader::new(child.stdout.take().unwrap()).lines();
        let first = in_time(stdout.next_line()).await.unwrap().unwrap_or_else(|| self.log());
        assert!(first.starts_with(&format!("serving on {} ", self.url)), "{first}");
        self.process = Some((child, stdout));
    }

    /// Runs it, and expects it to exit with this cause in place of serving.
    pub(crate) async fn refuses(&self, cause: &str) -> Ran {
        Ran::of(self.serve().spawn().unwrap(), b"").await.fails(1, cause)
    }

    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    pub(crate) fn child(&self) -> &Child {
        &self.process.as_ref().unwrap().0
    }

    /// The most memory that it has had.
    pub(crate) fn peak_mib(&self) -> u64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.child().id().unwrap()))
                .unwrap();
        let kib = status.split_once("VmHWM:").unwrap().1.split_whitespace().next();
        kib.unwrap().parse::<u64>().unwrap() >> 10
    }

    /// Waits for it to exit, and returns its exit code and the rest of its stdout.
    pub(crate) async fn exited(&mut self) -> (Option<i32>, Vec<String>) {
        let (mut child, mut stdout) = self.process.take().unwrap();
        let code = in_time(child.wait()).await.unwrap().code();
        let mut lines = Vec::new();
        while let Some(line) = stdout.next_line().await.unwrap() {
            lines.push(line);
        }
        (code, lines)
    }

    pub(crate) async fn stop(&mut self, signal: Signal) -> (Option<i32>, Vec<String>) {
        send_signal(self.child(), signal);
        self.exited().await
    }

    pub(crate) async fn kill_and_restart(&mut self) {
        self.stop(Signal::KILL).await;
        self.start().await;
    }

    /// A command against this node. Arguments are separated by spaces.
    pub(crate) fn command(&self, args: &str) -> Command {
        let mut command = program(PICO, self.folder.path());
        command
            .env("PICO_ENDPOINT", &self.url)
            .env("PICO_ADMIN_ENDPOINT", &self.admin_url)
            .envs(self.env.iter().cloned())
            .args(args.split(' '));
        command
    }

    pub(crate) async fn pico(&self, args: &str) -> Ran {
        self.pipe(b"", args).await
    }

    pub(crate) async fn pipe(&self, input: &[u8], args: &str) -> Ran {
        Ran::of(self.command(args).spawn().unwrap(), input).await
    }

    pub(crate) fn stream(&self, name: &str) -> Stream {
        Client::new(&self.url).unwrap().stream(name.parse().unwrap())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the log of {}\n{}", self.url, self.log());
        }
    }
}

/// Every body of a stream, checking that offsets are dense.
pub(crate) async fn bodies(stream: &Stream) -> Vec<String> {
    let (mut bodies, mut from, mut expected) = (Vec::new(), Position::Start, None);
    loop {
        let page = stream.read(from).await.unwrap();
        for record in page.records {
            assert_eq!(expected.replace(record.offset + 1).unwrap_or(record.offset), record.offset);
            bodies.push(String::from_utf8_lossy(&record.body.unwrap()).into_owned());
        }
        if page.up_to_date {
            return bodies;
        }
        from = Position::At(page.next);
    }
}
