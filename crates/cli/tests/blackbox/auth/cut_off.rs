//! A node that cannot read the database goes by its last tokens for a while, and then by none.

use pico_testkit::{Link, PostgresServer};

use super::{ROOT, forged, required, scope};
use crate::harness::{Node, eventually, in_time};
use crate::web::Events;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Postgres"]
async fn a_node_cut_off_from_postgres_ends_up_asking_every_token_to_try_again() {
    let postgres = PostgresServer::start().await;
    let sql = Link::to(postgres.port).await;
    let mut node = Node::started(&format!(
        "--meta-url {} --storage file://objects {} --auth-stale-limit-sec 4 \
         --long-poll-timeout-sec 999 --sse-max-duration-sec 999",
        PostgresServer::url(sql.port),
        required()
    ))
    .await;
    node.with(ROOT, "PUT /in/s", "").await.is(201, "");
    let token = node.issue(&scope("in", "read append")).await;
    let live = format!("GET /in/s?live=sse\nAuthorization: Bearer {token}");
    let mut events = Events::open(&node.url, &live).await;
    let mut broker = node.broker_with(&token).await.unwrap();

    sql.set_cut(true);
    while events.next().await.is_some() {}
    assert!(in_time(broker.receive_frame()).await.is_err());
    for token in [&token, &forged()] {
        node.with(token, "POST /in/s", "x").await.refused(
            503,
            "unavailable",
            "cannot check tokens",
        );
    }
    node.with(ROOT, "GET /admin/nodes", "").await.is(503, "retry-after=1 !www-authenticate");
    let refusal = node.broker_with(&token).await.err().unwrap();
    assert_eq!(refusal.kind(), std::io::ErrorKind::UnexpectedEof, "clients give up after a no");
    node.admin("GET /health", "").await.is(200, "");

    sql.set_cut(false);
    eventually(async || node.with(&token, "HEAD /in/s", "").await.status == 200).await;
    node.with(&token, "HEAD /in/s", "").await.is(200, "pico-next-seq=0");

    // Within the limit, an outage costs a token nothing.
    node.args.retain(|arg| !["--auth-stale-limit-sec", "4"].contains(&arg.as_str()));
    node.kill_and_restart().await;
    node.with(&token, "POST /in/s", "x").await.is(200, "");
    sql.set_cut(true);
    eventually(async || node.with(&token, "HEAD /in/s", "").await.status == 503).await;
    node.with(&token, "POST /in/s", "y").await.is(200, "");
}
