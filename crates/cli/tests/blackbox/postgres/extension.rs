//! The worker's life, which must never cost a record or harm the database.

use std::io::Write;

use pico_client::Client;
use pico_testkit::{KafkaBatch, Minio, PostgresServer};
use rustix::process::{Pid, Signal, kill_process};

use super::{Inside, on_each_version, refusal};
use crate::auth::{ROOT, required};
use crate::harness::{bodies, eventually, in_time};
use crate::kafka::committed_reads::mixed;
use crate::kafka::produce;
use crate::kill::Workload;
use crate::tls::Authority;

on_each_version!(
    records_survive_every_end,
    a_standby_waits_and_takes_over,
    the_database_is_never_harmed
);

async fn worker(inside: &Inside) -> i32 {
    inside.postgres.query("SELECT pid FROM pico.status()").await.parse().unwrap()
}

async fn records_survive_every_end(version: u32) {
    let minio = Minio::start().await;
    let mut inside = Inside::serving(version, &minio, "pico.wal_upload_interval_ms=300").await;
    inside.node.http("PUT /s").await.is(201, "");
    let workload = Workload::start(&Client::new(&inside.node.url).unwrap(), 1).await;
    for (round, end) in
        [Signal::QUIT, Signal::KILL, Signal::INT, Signal::TERM].into_iter().enumerate()
    {
        workload.progress().await;
        inside.node.send("POST /s\nPico-Key: k", "http").await.is(200, "");
        let batch = KafkaBatch::GZIPPED.of(&["kafka"]);
        assert_eq!(
            produce(&mut inside.node.broker().await, &[("s", 0, &batch)]).await,
            [(0, round as i64 * 2 + 1)]
        );
        if end == Signal::KILL {
            kill_process(Pid::from_raw(worker(&inside).await).unwrap(), end).unwrap();
        } else {
            assert!(in_time(inside.postgres.stop(end)).await, "{end:?}");
            inside.postgres.resume(&inside.settings).await;
        }
        inside.has_started(round + 2).await;
    }
    workload.verify().await;
    assert_eq!(bodies(&inside.node.stream("/s")).await, ["http", "kafka"].repeat(4));
    let read = "SELECT seq, convert_from(key, 'UTF8'), convert_from(body, 'UTF8'), timestamp > '2020-01-01' FROM pico.read('/s', 5, 2)";
    assert_eq!(inside.postgres.query(read).await, "5||kafka|f\n6|k|http|t");
    inside.node.http("PUT /a").await.is(201, "");
    let mut producer = mixed(&inside.node).await;
    let read = "SELECT seq, convert_from(body, 'UTF8') FROM pico.read('/a', max_count => 2)";
    assert_eq!(inside.postgres.query(read).await, "0|kept");
    producer.commit().await;
    assert_eq!(inside.postgres.query(read).await, "0|kept\n4|open");
    inside.node.pico("admin check --deep").await.ok();

    assert!(in_time(inside.postgres.stop(Signal::INT)).await);
    let restored = Inside::serving(version, &minio, "pico.restore=on").await;
    assert_eq!(bodies(&restored.node.stream("/s")).await, ["http", "kafka"].repeat(4));
}

async fn a_standby_waits_and_takes_over(version: u32) {
    let minio = Minio::start().await;
    let mut primary = Inside::serving(version, &minio, "").await;
    let standby = Inside::start(primary.postgres.standby().await, &minio, "").await;
    primary.postgres.query("ALTER SYSTEM SET synchronous_standby_names = '*'").await;
    primary.postgres.query("SELECT pg_reload_conf()").await;
    eventually(async || {
        primary.postgres.query("SELECT sync_state FROM pg_stat_replication").await == "sync"
    })
    .await;
    assert_eq!(standby.postgres.query("SELECT state FROM pico.status()").await, "standby");
    assert!(refusal(&standby.postgres, "SELECT pico.read('/s')").await.contains("not running"));

    let client = Client::new(&format!("{},{}", primary.node.url, standby.node.url)).unwrap();
    let workload = Workload::start(&client, 2).await;
    workload.progress().await;
    primary.postgres.query("SELECT pico.append('/s', 'last words', create_stream => true)").await;
    primary.postgres.crash().await;
    assert!(!standby.postgres.log().contains("pico:"));
    standby.postgres.query("SELECT pg_promote()").await;
    standby.has_started(1).await;
    workload.progress().await;
    workload.verify().await;
    super::drained(&standby.postgres).await;
    assert_eq!(bodies(&standby.node.stream("/s")).await, ["last words"]);
}

async fn the_database_is_never_harmed(version: u32) {
    let minio = Minio::start().await;
    let mut inside =
        Inside::start(PostgresServer::of_version(version).await, &minio, "pico.storage=").await;
    inside.postgres.query("CREATE EXTENSION pico").await;
    let taken = std::net::TcpListener::bind(&inside.node.kafka).unwrap();
    let settings = inside.settings.trim_end_matches("pico.storage=").to_owned();
    let mistakes = [
        ("pico.auth=requird", "pico.auth is off or required"),
        ("pico.storage=s4://x", "pico.storage:"),
        ("pico.listen=0.0.0.0:1", "pico.insecure_allow_remote"),
        ("", "Choose another address with pico.kafka_listen"),
    ];
    inside.logs("pico: not starting", 1).await;
    for (mistake, cause) in mistakes {
        assert!(inside.postgres.stop(Signal::INT).await);
        inside.postgres.resume(&format!("{settings} {mistake}")).await;
        inside.logs(cause, 1).await;
        eventually(async || {
            inside.postgres.query("SELECT last_error FROM pico.status()").await.contains(cause)
        })
        .await;
    }
    let bystander = inside.postgres.connect().await.unwrap();
    drop(taken);
    inside.has_started(1).await;
    inside.node.http("PUT /s").await.is(201, "");
    inside.node.send("POST /s", "kept").await.is(200, "");

    let pid = worker(&inside).await;
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let blocked = |status: String| {
        u64::from_str_radix(&status.split_once("SigBlk:\t").unwrap().1[..16], 16).unwrap()
    };
    let takes_signals =
        |mask: &u64| [1, 2, 3, 10, 15, 23].iter().any(|signal| mask & (1 << (signal - 1)) == 0);
    let masks = Vec::from_iter(
        threads
            .flat_map(|thread| std::fs::read_to_string(thread.path().join("status")))
            .map(blocked),
    );
    assert!(
        masks.len() > 2 && masks.iter().filter(|mask| takes_signals(mask)).count() == 1,
        "{masks:x?}"
    );

    let socket = inside.postgres.folder().join("data/pg_stat_tmp/pico.socket");
    std::os::unix::net::UnixStream::connect(socket).unwrap().write_all(b"\"Panic\"\n").unwrap();
    inside.has_started(2).await;
    let status = inside
        .postgres
        .query("SELECT state, node_id, address, last_error FROM pico.status()")
        .await;
    assert!(
        status.starts_with(&format!("serving|1|{}|the node panicked", inside.node.url)),
        "{status}"
    );
    assert_eq!(bodies(&inside.node.stream("/s")).await, ["kept"]);
    bystander.batch_execute("SELECT 1").await.expect("no backend was restarted");

    let _usurper = inside.neighbour(&minio, "").await;
    inside.logs("pico: not restarting", 1).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the extension, MinIO and openssl"]
async fn the_extension_reads_another_nodes_stream_with_auth_on_minio_over_openssl() {
    let (minio, authority) = tokio::join!(Minio::start(), Authority::new());
    authority.open_to_all();
    let [certificate, key, ca] =
        ["certificate.pem", "key.pem", "ca.pem"].map(|name| authority.file(name));
    let settings = format!(
        "pico.auth=required pico.auth_bootstrap_token={ROOT} pico.tls_certificate={certificate} pico.tls_key={key} \
         pico.tls_ca_certificate={ca}"
    );
    let inside = Inside::serving(super::versions().pop().unwrap(), &minio, &settings).await;
    let mut other = inside
        .neighbour(&minio, &format!("--node-id 2 {} {}", required(), authority.flags()))
        .await;
    other.env.extend([
        ("PICO_TOKEN".to_owned(), ROOT.to_owned()),
        ("PICO_CA_CERTIFICATE".to_owned(), ca),
    ]);
    let sql = &inside.postgres;
    other.pico("create /far").await.ok();
    other.pico("create /wide --partitions 2").await.ok();
    sql.query(r#"SELECT pico.append('/far', repeat('x', 1000) || n, headers => '{"a":null,"b":"é"}') FROM generate_series(1, 3000) n"#).await;
    super::drained(sql).await;
    for node in [2, 1] {
        eventually(async || {
            other.pico(&format!("admin transfer /far --to-node {node} --wait")).await.code
                == Some(0)
        })
        .await;
        let all = "SELECT count(*), min(seq), max(seq), min(headers::text) FROM pico.read('far', max_count => NULL)";
        assert_eq!(sql.query(all).await, r#"3000|0|2999|{"a": null, "b": "é"}"#);
        assert_eq!(
            sql.query("SELECT count(*), min(seq) FROM pico.read('/far', 7)").await,
            "1000|7"
        );
    }
    assert_eq!(sql.query("SELECT count(*) FROM pico.read('/wide', partition => 1)").await, "0");
    let mistakes = [
        ("SELECT pico.read('/none')", "42704 the stream /none does not exist"),
        ("SELECT pico.read('/wide')", "2 partitions"),
        ("SELECT pico.read('/far', 9999)", "past the end"),
        ("SELECT pico.read(NULL)", "not a stream"),
        (
            "CREATE ROLE app; GRANT USAGE ON SCHEMA pico TO app; SET ROLE app; SELECT pico.read('/far')",
            "permission denied",
        ),
        ("CREATE ROLE app; SET ROLE app; SHOW pico.auth_bootstrap_token", "42501"),
    ];
    for (statement, cause) in mistakes {
        let refusal = refusal(sql, statement).await;
        assert!(refusal.contains(cause), "{refusal}");
    }
}
