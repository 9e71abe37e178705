//! The node inside Postgres, and appends from SQL.

mod all_or_none;
mod costs;
mod extension;
mod outbox;
mod transactions;

use pico_testkit::{Minio, PostgresServer};

use crate::harness::{Node, eventually};

/// A server with the extension, and the addresses of the node inside it.
struct Inside {
    postgres: PostgresServer,
    /// It has no process of its own.
    node: Node,
    settings: String,
}

impl Inside {
    /// Settings are separated by spaces, and later ones win.
    async fn start(postgres: PostgresServer, minio: &Minio, settings: &str) -> Self {
        let node = Node::new("");
        let [listen, admin] =
            [&node.url, &node.admin_url].map(|url| url.trim_start_matches("http://"));
        let settings = format!(
            "shared_preload_libraries=pico pico.role=pico pico.storage={} pico.listen={listen} \
             pico.admin_listen={admin} pico.kafka_listen={} {settings}",
            Minio::uri(minio.port),
            node.kafka
        );
        Self { postgres: postgres.with(&settings).await, node, settings }
    }

    async fn serving(version: u32, minio: &Minio, settings: &str) -> Self {
        let inside = Self::start(PostgresServer::of_version(version).await, minio, settings).await;
        inside.has_started(1).await;
        inside.postgres.query("CREATE EXTENSION pico").await;
        inside
    }

    async fn logs(&self, text: &str, times: usize) {
        eventually(async || self.postgres.log().matches(text).count() >= times).await;
    }

    async fn has_started(&self, times: usize) {
        self.logs("pico: serving on", times).await;
    }

    /// A `pico serve` in its cluster.
    async fn neighbour(&self, minio: &Minio, flags: &str) -> Node {
        let database = PostgresServer::url(self.postgres.port);
        let mut node = Node::new(&format!(
            "--meta-url {database} --wal {database} --storage {} {flags}",
            Minio::uri(minio.port)
        ));
        node.env
            .extend(Minio::ENVIRONMENT.map(|(name, value)| (name.to_owned(), value.to_owned())));
        node.start().await;
        node
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the log of Postgres\n{}", self.postgres.log());
        }
    }
}

/// The code and the message of the error that these statements end in.
async fn refusal(postgres: &PostgresServer, sql: &str) -> String {
    let error = postgres.connect().await.unwrap().batch_execute(sql).await.expect_err(sql);
    let error = error.as_db_error().unwrap();
    format!("{} {}", error.code().code(), error.message())
}

async fn drained(postgres: &PostgresServer) {
    eventually(async || postgres.query("SELECT count(*) FROM pico.outbox").await == "0").await;
}

/// Those that `scripts/test` has installed the extension in, and is to test it on.
fn versions() -> Vec<u32> {
    let listed = std::env::var("PICO_POSTGRES_VERSIONS").ok().filter(|it| !it.trim().is_empty());
    let version = |word: &str| word.parse().expect("PICO_POSTGRES_VERSIONS is such as \"16 17\"");
    listed.as_deref().unwrap_or("15 18").split_whitespace().map(version).collect()
}

/// Runs a function as a test on each version.
macro_rules! on_each_version {
    ($($function:ident),*) => {$(
        mod $function {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs the extension, and MinIO"]
            async fn with_the_extension_and_minio() {
                for version in crate::postgres::versions() {
                    println!("Postgres {version}");
                    super::$function(version).await;
                }
            }
        }
    )*};
}

use on_each_version;
