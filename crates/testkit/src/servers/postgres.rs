//! Postgres, and PgBouncer in transaction mode. Both refuse to run as root.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use pico_meta::sql::{Database, Postgres};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio_postgres::{Client, NoTls};

use super::{Minio, command, free_port, launch, run};

const NOBODY: u32 = 65534;

/// Its user is `pico`, who needs a password over TCP, and its database is `postgres`.
pub struct PostgresServer {
    pub port: u16,
    programs: Option<PathBuf>,
    process: Option<Child>,
    folder: TempDir,
}

pub struct PgBouncer {
    pub port: u16,
    _process: Child,
    _folder: TempDir,
}

fn own_folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    if geteuid().is_root() {
        std::os::unix::fs::chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
    }
    folder
}

fn unprivileged(program: &str, folder: &Path) -> Command {
    let mut command = command(program, folder);
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn readiness(port: u16, folder: &Path) -> Command {
    let mut probe = command("pg_isready", folder);
    probe.args(["-h", "127.0.0.1", "-p", &port.to_string(), "-U", "pico", "-d", "postgres"]);
    probe
}

impl PostgresServer {
    pub const PASSWORD: &str = "hunter2";

    /// The one on the path.
    pub async fn start() -> Self {
        Self::create(None).await.with("").await
    }

    /// One of the versions that `scripts/test` installs the extension in. It is not yet started.
    pub async fn of_version(version: u32) -> Self {
        let rig = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.rig");
        Self::create(Some(rig.join(format!("postgres/{version}/bin")))).await
    }

    async fn create(programs: Option<PathBuf>) -> Self {
        let server = Self { port: free_port(), programs, process: None, folder: own_folder() };
        std::fs::write(server.folder().join("password"), Self::PASSWORD).unwrap();
        let options = "-D data -U pico --pwfile password --auth-local trust --auth-host md5 -E UTF8 --locale C --no-sync";
        server.run("initdb", options).await;
        server
    }

    /// Starts it, as [`resume`](Self::resume) does.
    pub async fn with(mut self, settings: &str) -> Self {
        self.resume(settings).await;
        self
    }

    /// A copy that will follow it, under the name `walreceiver`. It is not yet started.
    pub async fn standby(&self) -> Self {
        let standby = Self {
            port: free_port(),
            programs: self.programs.clone(),
            process: None,
            folder: own_folder(),
        };
        let source = format!("-h {} -p {} -U pico", self.folder().display(), self.port);
        standby.run("pg_basebackup", &format!("-D data -R -c fast --no-sync {source}")).await;
        standby
    }

    fn program(&self, name: &str) -> Command {
        let path = self.programs.clone().unwrap_or_default().join(name);
        unprivileged(path.to_str().unwrap(), self.folder())
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder().join("log")).unwrap()
    }

    /// A connection of its own, through the socket.
    pub async fn connect(&self) -> Result<Client, tokio_postgres::Error> {
        self.connect_as("pico").await
    }

    pub async fn connect_as(&self, role: &str) -> Result<Client, tokio_postgres::Error> {
        let (host, port) = (self.folder().display(), self.port);
        let settings = format!("host={host} port={port} user={role} dbname=postgres");
        let (client, connection) = tokio_postgres::connect(&settings, NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }

    /// Where its data, its socket and its log are.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Runs a program in its folder as its owner. Arguments are separated by spaces.
    pub async fn run(&self, program: &str, args: &str) -> String {
        run(self.program(program).args(args.split(' '))).await
    }

    /// Starts it again, with settings such as `fsync=off`, separated by spaces.
    pub async fn resume(&mut self, settings: &str) {
        let mut server = self.program("postgres");
        server.envs(Minio::ENVIRONMENT);
        server
            .args(["-D", "data", "-h", "127.0.0.1", "-p", &self.port.to_string(), "-k"])
            .arg(self.folder());
        server
            .args(settings.split_whitespace().flat_map(|setting| ["-c", setting]))
            .kill_on_drop(false);
        self.process =
            Some(launch(server, self.folder(), readiness(self.port, self.folder())).await);
    }

    /// Stops it at once, so that its next start is a crash recovery.
    pub async fn crash(&mut self) {
        self.stop(Signal::QUIT).await;
    }

    /// `TERM` is a smart shutdown, and `INT` a fast one. Returns whether it was clean.
    pub async fn stop(&mut self, signal: Signal) -> bool {
        self.signal(signal).unwrap().wait().await.unwrap().success()
    }

    fn signal(&mut self, signal: Signal) -> Option<Child> {
        let child = self.process.take()?;
        kill_process(Pid::from_raw(child.id()? as i32)?, signal).ok()?;
        Some(child)
    }

    /// The URL of the server itself, or of a proxy on `port`.
    pub fn url(port: u16) -> String {
        format!("postgres://pico:{}@127.0.0.1:{port}/postgres", Self::PASSWORD)
    }

    pub async fn database(port: u16) -> Arc<dyn Database> {
        Arc::new(Postgres::open(&Self::url(port).parse().unwrap()).await.unwrap())
    }

    /// The rows of a query, a line each.
    pub async fn query(&self, sql: &str) -> String {
        run(command("psql", self.folder()).args(["-XAtq", &Self::url(self.port), "-c", sql])).await
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        self.signal(Signal::QUIT);
    }
}

impl PgBouncer {
    /// It has few connections to the server, so that clients keep changing theirs.
    pub async fn start(server: &PostgresServer) -> Self {
        let (folder, port) = (own_folder(), free_port());
        let settings = format!(
            "[databases]\npostgres = host={} port={} user=pico\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\n\
             default_pool_size = 3\nserver_round_robin = 1\n",
            server.folder().display(),
            server.port
        );
        std::fs::write(folder.path().join("pgbouncer.ini"), settings).unwrap();
        let mut pooler = unprivileged("pgbouncer", folder.path());
        pooler.arg("pgbouncer.ini");
        Self {
            port,
            _process: launch(pooler, folder.path(), readiness(port, folder.path())).await,
            _folder: folder,
        }
    }
}
