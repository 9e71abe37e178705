//! Measures the extension on a Postgres 18 of its own. `docs/performance.md` has the method.

use std::time::Duration;

use pico_client::{AppendOptions, Client, Position, Record, Settings, Stream};
use pico_testkit::{PostgresServer, free_port};
use tokio::time::{Instant, sleep};

const APPEND: &str = "pico.append('/load/' || n % 1000, repeat('x', 100), create_stream => true)";

fn report(what: &str, mut times: Vec<Duration>) {
    times.sort();
    println!(
        "{what}: p50 {:.2?}, p99 {:.2?}",
        times[times.len() / 2],
        times[times.len() * 99 / 100]
    );
}

async fn http_appends(stream: &Stream) {
    let mut times = Vec::new();
    for _ in 0..10_000 {
        let began = Instant::now();
        stream
            .append_with([Record::of_body(&[b'x'; 256])], &AppendOptions::default())
            .await
            .unwrap();
        times.push(began.elapsed());
    }
    report("an HTTP append", times);
}

async fn commits_to_a_reader(postgres: &PostgresServer, stream: &Stream) {
    let (sql, mut reader, mut times) =
        (postgres.connect().await.unwrap(), stream.follow(Position::Start), Vec::new());
    for index in 0..1000 {
        sleep(Duration::from_micros(index * 7919 % 20_000)).await;
        let began = Instant::now();
        let read = async { while reader.next().await.unwrap().unwrap().records.is_empty() {} };
        tokio::join!(sql.batch_execute("SELECT pico.append('/live', 'x')"), read).0.unwrap();
        times.push(began.elapsed());
    }
    report("from a statement to a live reader", times);
}

async fn steady_load(postgres: &PostgresServer) {
    let sql = postgres.connect().await.unwrap();
    let size =
        "SELECT pg_total_relation_size('pico.outbox') + pg_total_relation_size('pico.outbox_turn')";
    for _ in 0..6 {
        let (began, mut rows) = (Instant::now(), 0);
        while began.elapsed() < Duration::from_secs(10) {
            sql.batch_execute(&format!(
                "SELECT {APPEND} FROM generate_series({rows}, {rows} + 99) n"
            ))
            .await
            .unwrap();
            rows += 100;
        }
        let size_bytes: i64 = sql.query_one(size, &[]).await.unwrap().get(0);
        println!(
            "steady load: {} rows/s, and the outbox takes {} MiB",
            rows / 10,
            size_bytes >> 20
        );
    }
}

#[tokio::main]
async fn main() {
    let address = format!("127.0.0.1:{}", free_port());
    let settings = format!(
        "shared_preload_libraries=pico pico.role=pico pico.storage=file://./objects pico.listen={address} \
         pico.admin_listen= pico.kafka_listen="
    );
    let postgres = PostgresServer::of_version(18).await.with(&settings).await;
    while !postgres.log().contains("pico: serving") {
        sleep(Duration::from_millis(50)).await;
    }
    let [http, live] =
        ["/http", "/live"].map(|name| Client::new(&address).unwrap().stream(name.parse().unwrap()));
    for stream in [&http, &live] {
        stream.create(Settings::default()).await.unwrap();
    }
    http_appends(&http).await;
    commits_to_a_reader(&postgres, &live).await;
    steady_load(&postgres).await;
}
