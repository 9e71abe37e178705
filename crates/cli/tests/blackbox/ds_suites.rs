//! The Durable Streams conformance suite, its official clients, the packages built on them and a
//! real browser, all from `tests/durable-streams`.

use std::path::Path;
use std::time::Duration;

use pico_testkit::Fault;
use rustix::process::Signal;
use tokio::sync::Mutex;

use crate::auth::{ROOT, required};
use crate::harness::{Node, eventually, program};
use crate::remote::{Servers, Wal};

const CONFORMANCE: &str = "--long-poll-timeout-sec 1 --webhook-allow-loopback";

/// These have time-outs of their own, so they do not compete with each other for the cores.
pub(crate) static TURN: Mutex<()> = Mutex::const_new(());

/// The run does not borrow the node, which may be restarted meanwhile.
pub(crate) fn run(node: &Node, prefix: &str, command: &str) -> impl Future<Output = ()> + use<> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/durable-streams");
    let (name, args) = command.split_once(' ').unwrap();
    let mut suite = program(name, &folder);
    suite
        .args(args.split(' '))
        .env("DS_URL", format!("{}{prefix}", node.url))
        .envs(node.env.iter().cloned())
        .env("HOME", node.folder.path());
    async move {
        let output = suite.env("npm_config_update_notifier", "false").output().await.unwrap();
        let [out, err] =
            [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(output.status.success(), "{out}\n{err}");
        println!("{out}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs npm"]
async fn the_npm_conformance_suite_passes_on_the_embedded_default() {
    let _turn = TURN.lock().await;
    run(&Node::started(&format!("--protocol ds {CONFORMANCE}")).await, "", "npm run conformance")
        .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs npm, Postgres and MinIO"]
async fn the_npm_conformance_suite_passes_with_opaque_offsets_on_postgres_and_minio() {
    let _turn = TURN.lock().await;
    let servers = Servers::start().await;
    let flags = format!("{CONFORMANCE} --ds-offsets opaque");
    let (node, _links) = servers.started(Wal::Bucket, &flags).await;
    run(&node, "/_ds", "npm run conformance").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs npm, Postgres and MinIO"]
async fn the_npm_client_pipelines_through_a_slow_wal_on_postgres_and_minio() {
    let _turn = TURN.lock().await;
    let servers = Servers::start().await;
    let (node, links) = servers.started(Wal::Bucket, "").await;
    links.s3.faults.inject(
        "put",
        "",
        Fault::Slow(Duration::from_millis(25), Duration::ZERO),
        usize::MAX,
    );
    run(&node, "/_ds", "npm run pipeline").await;
}

#[tokio::test]
#[ignore = "needs npm"]
async fn the_npm_client_works() {
    let _turn = TURN.lock().await;
    run(&Node::started("").await, "/_ds", "npm run client").await;
}

#[tokio::test]
#[ignore = "needs npm"]
async fn the_npm_packages_for_state_chat_and_yjs_work() {
    let _turn = TURN.lock().await;
    // Yjs's server never hangs up on events, so its process lasts until the node ends them.
    let node = Node::started("--protocol ds --ds-offsets opaque --sse-max-duration-sec 2").await;
    run(&node, "", "npm run ecosystem").await;
}

#[tokio::test]
#[ignore = "needs npm"]
async fn npm_runs_the_fleet_example() {
    let _turn = TURN.lock().await;
    run(&Node::started("").await, "/_ds", "npm run fleet").await;
}

#[tokio::test]
#[ignore = "needs Python"]
async fn the_python_client_works() {
    let _turn = TURN.lock().await;
    run(&Node::started("").await, "/_ds", "../../.rig/python/bin/python python_client.py").await;
}

#[tokio::test]
#[ignore = "needs npm and Chromium"]
async fn chromium_driven_from_npm_runs_the_chat_example_and_reads_events() {
    let _turn = TURN.lock().await;
    let mut node = Node::started("--sse-max-duration-sec 1").await;
    let down_file = node.folder.path().join("down");
    node.env.push(("DOWN_FILE".to_owned(), down_file.display().to_string()));
    let suite = run(&node, "/_ds", "npm run browser");
    let until_down_is = async |wanted| {
        while down_file.exists() != wanted {
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    };
    let outages = async {
        loop {
            until_down_is(true).await;
            node.stop(Signal::KILL).await;
            until_down_is(false).await;
            node.start().await;
        }
    };
    tokio::select! {
        () = suite => {}
        () = outages => {}
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs npm, Chromium, Postgres and MinIO"]
async fn chromium_driven_from_npm_walks_the_dashboard_of_a_cluster_on_postgres_and_minio() {
    let _turn = TURN.lock().await;
    let servers = Servers::start().await;
    let flags = "--routing proxy --wal-upload-interval-ms 500 --webhook-allow-loopback";
    let flags = format!("{} {flags}", required());
    let (mut node, _links) = servers.started(Wal::Postgres, &flags).await;
    let _other = servers.started(Wal::Postgres, &format!("{flags} --node-id 2")).await;
    let variables = [
        ("PICO_URL", &*node.url),
        ("PICO_ADMIN_URL", &node.admin_url),
        ("KAFKA_BOOTSTRAP", &node.kafka),
        ("PICO_TOKEN", ROOT),
    ];
    node.env.extend(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let is_balanced =
        async || node.with(ROOT, "GET /admin/transfers", "").await.json()["items"][0].is_null();
    eventually(is_balanced).await;
    let round = async || {
        for stream in 0..4 {
            let append = format!("POST /load/{stream}\nPico-Create: true");
            node.with(ROOT, &append, &"load ".repeat(100)).await.is(200, "");
        }
    };
    round().await;
    let load = async {
        loop {
            tokio::join!(round(), tokio::time::sleep(Duration::from_millis(50)));
        }
    };
    tokio::select! {
        () = run(&node, "/_ds", "npm run dashboard") => {}
        () = load => {}
    }
}
