//! Nodes whose WALs are in different places, as while a cluster's WAL is changed node by node.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use pico_testkit::{Minio, PostgresServer};
use rustix::process::Signal;

use crate::harness::{Node, bodies, eventually};
use crate::remote::{Servers, Wal};

/// Gives `dying` a stream with a record in its WAL, kills it, and has `survivor` serve that record.
async fn takes_over(survivor: &Node, dying: &mut Node, id: u32, name: &str) {
    let stream = survivor.stream(name);
    survivor.pico(&format!("create {name}")).await.ok();
    eventually(async || {
        survivor.pico(&format!("admin transfer {name} --to-node {id} --wait")).await.code == Some(0)
    })
    .await;
    eventually(async || dying.send(&format!("POST {name}"), "in the WAL").await.status == 200)
        .await;
    dying.stop(Signal::KILL).await;
    eventually(async || survivor.http(&format!("HEAD {name}")).await.status == 200).await;
    assert_eq!(bodies(&stream).await, ["in the WAL"]);
}

#[tokio::test]
async fn a_wal_in_another_folder_is_recovered_after_the_flag_changes() {
    let mut node = Node::started("--wal file://./first").await;
    node.send("POST /s\nPico-Create: true", "x").await.is(200, "");
    *node.args.last_mut().unwrap() = "file://./second".to_owned();
    node.kill_and_restart().await;
    assert_eq!(bodies(&node.stream("/s")).await, ["x"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Postgres and MinIO"]
async fn nodes_recover_each_others_wals_across_postgres_and_minio() {
    let servers = Servers::start().await;
    let (mut one, _links) = servers.started(Wal::Bucket, "").await;
    let elsewhere = Minio::uri(servers.minio.port).replace("pre/fix", "elsewhere");
    let (mut three, _links) =
        servers.started(Wal::Bucket, &format!("--node-id 3 --wal {elsewhere}")).await;
    takes_over(&one, &mut three, 3, "/a").await;
    let (mut two, _links) = servers.started(Wal::Postgres, "--node-id 2").await;
    takes_over(&one, &mut two, 2, "/b").await;
    two.start().await;
    takes_over(&two, &mut one, 1, "/c").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Postgres and MinIO"]
async fn a_postgres_wal_is_refused_until_the_node_on_minio_can_reach_it() {
    let (servers, other) = tokio::join!(Servers::start(), PostgresServer::start());
    other
        .query(
            "CREATE ROLE keeper LOGIN PASSWORD 'its-own'; GRANT ALL ON DATABASE postgres TO keeper",
        )
        .await;
    let (mut one, _links) = servers.node(Wal::Bucket, "").await;
    one.env.push(("PGPASSFILE".to_owned(), "passwords".to_owned()));
    one.start().await;
    let flags =
        format!("--node-id 2 --wal postgres://keeper:its-own@127.0.0.1:{}/postgres", other.port);
    let (mut two, _links) = servers.node(Wal::Bucket, &flags).await;
    two.refuses("node 1 cannot reach the WAL").await;

    let mut options = std::fs::File::options();
    let mut file = options
        .create(true)
        .append(true)
        .mode(0o600)
        .open(one.folder.path().join("passwords"))
        .unwrap();
    write!(file, "127.0.0.1:{}:*:keeper:its-own\r\n", other.port).unwrap();
    two.start().await;
    takes_over(&one, &mut two, 2, "/s").await;
}
