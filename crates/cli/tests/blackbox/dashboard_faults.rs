//! A browser watches the dashboard of three nodes while they and their stores fail.

use pico_testkit::Fault;
use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::auth::{ROOT, required};
use crate::ds_suites::{TURN, run};
use crate::harness::Node;
use crate::remote::{Links, Servers, Wal};

/// Does what the browser's test asks for, such as `kill 3` or `bucket off`.
async fn obey(order: &str, nodes: &mut [(Node, Links)]) {
    let (verb, object) = order.split_once(' ').unwrap();
    let index = || object.parse::<usize>().unwrap() - 1;
    match verb {
        "kill" => drop(nodes[index()].0.stop(Signal::KILL).await),
        "stop" => drop(nodes[index()].0.stop(Signal::TERM).await),
        "start" => nodes[index()].0.start().await,
        "sql" => nodes.iter().for_each(|(_, links)| links.sql.set_cut(object == "off")),
        "bucket" => {
            let fault = if object == "off" { Fault::Status(403) } else { Fault::None };
            nodes.iter().for_each(|(_, links)| links.s3.faults.set(move |_| fault));
        }
        _ => panic!("there is no such order as {order:?}"),
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs npm, Chromium, Postgres and MinIO"]
async fn chromium_driven_from_npm_sees_nodes_and_postgres_and_minio_fail_on_the_dashboard() {
    let _turn = TURN.lock().await;
    let (servers, mut nodes) = (Servers::start().await, Vec::new());
    for id in 1..=3 {
        let flags = format!("{} --routing proxy --node-id {id}", required());
        nodes.push(servers.started(Wal::Bucket, &flags).await);
    }
    let orders = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let first = &mut nodes[0].0;
    let variables = [
        ("PICO_URL", first.url.clone()),
        ("PICO_ADMIN_URL", first.admin_url.clone()),
        ("PICO_TOKEN", ROOT.to_owned()),
        ("ORDERS_PORT", orders.local_addr().unwrap().port().to_string()),
    ];
    first.env.extend(variables.map(|(name, value)| (name.to_owned(), value)));
    let suite = run(first, "/_ds", "npm run dashboard-faults");
    let obeying = async {
        loop {
            let (mut connection, mut order) = (orders.accept().await.unwrap().0, String::new());
            BufReader::new(&mut connection).read_line(&mut order).await.unwrap();
            obey(order.trim(), &mut nodes).await;
            connection.write_all(b"done").await.unwrap();
        }
    };
    tokio::select! {
        () = suite => {}
        () = obeying => {}
    }
}
