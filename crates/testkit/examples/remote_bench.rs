//! Measures a `pico` binary on a Postgres and a MinIO of its own. `docs/performance.md` has the method.
//!
//!     source scripts/rig && cargo run --release -p pico-testkit --example remote_bench -- PICO [STREAMS…]

use std::process::Stdio;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use pico_client::{AppendOptions, Client, Record};
use pico_testkit::{Fault, Minio, PostgresServer, S3Proxy, free_port};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep};

struct Rig {
    pico: String,
    postgres: PostgresServer,
    minio: Minio,
}

struct Node {
    process: Child,
    url: String,
    admin_url: String,
}

impl Rig {
    async fn start(pico: &str) -> Self {
        Self {
            pico: pico.to_owned(),
            postgres: PostgresServer::start().await,
            minio: Minio::start().await,
        }
    }

    async fn node(&self, id: u32, s3_port: u16, wal_in_postgres: bool) -> Node {
        let [url, admin_url] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        let database = PostgresServer::url(self.postgres.port);
        let mut serve = Command::new(&self.pico);
        serve.args([
            "serve",
            "--no-kafka",
            "--node-id",
            &id.to_string(),
            "--listen",
            &url,
            "--admin-listen",
            &admin_url,
        ]);
        serve.args(["--meta-url", &database, "--storage", &Minio::uri(s3_port)]);
        serve
            .args(wal_in_postgres.then(|| format!("--wal={database}")))
            .envs(Minio::ENVIRONMENT)
            .env("RUST_LOG", "error");
        let mut process = serve.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        BufReader::new(process.stdout.take().unwrap())
            .lines()
            .next_line()
            .await
            .unwrap()
            .expect("the node starts");
        Node { process, url, admin_url }
    }

    fn command(&self, node: &Node, args: &str) -> Command {
        let mut command = Command::new(&self.pico);
        command
            .args(args.split(' '))
            .env("PICO_ENDPOINT", &node.url)
            .env("PICO_ADMIN_ENDPOINT", &node.admin_url);
        command.stderr(Stdio::null()).kill_on_drop(true);
        command
    }

    async fn run(&self, node: &Node, args: &str) -> String {
        let output = self.command(node, args).output().await.unwrap();
        assert!(output.status.success(), "pico {args}");
        String::from_utf8(output.stdout).unwrap()
    }

    async fn report(&self, node: &Node, args: &str) -> Value {
        serde_json::from_str(&self.run(node, &format!("bench {args} --output json")).await).unwrap()
    }

    /// A way to the bucket that adds 25 ms to each request.
    async fn far_bucket(&self) -> S3Proxy {
        let proxy = S3Proxy::to(self.minio.port).await;
        proxy.faults.set(|_| Fault::Slow(Duration::from_millis(25), Duration::ZERO));
        proxy
    }

    async fn bench(&self, node: &Node, args: &str) -> String {
        let report = self.report(node, &format!("{args} --no-read")).await;
        let figure = |name: &str| report["write"][name].as_f64().unwrap();
        format!(
            "{:.0}/s, p50 {:.2} ms, p99 {:.2} ms",
            figure("records_per_sec"),
            figure("p50_ms"),
            figure("p99_ms")
        )
    }
}

const LOADS: [&str; 3] = [
    "-b 256 -w 1 -d 10",
    "-b 256 -w 256 -d 10 --streams 1000",
    "-b 256 -w 256 -d 10 --streams 50000",
];

async fn postgres_wal(pico: &str) {
    let rig = Rig::start(pico).await;
    let node = rig.node(1, rig.minio.port, true).await;
    for load in LOADS {
        println!("Postgres WAL, {load}: {}", rig.bench(&node, &format!("{load} --keep")).await);
    }
}

async fn bucket_wal(pico: &str) {
    let rig = Rig::start(pico).await;
    let proxy = rig.far_bucket().await;
    let (bucket, mut puts) = (Minio::bucket(proxy.port), Vec::new());
    for index in 0..200 {
        let began = Instant::now();
        bucket.put_if_absent(&format!("put/{index}"), vec![0; 400].into()).await.unwrap();
        puts.push(began.elapsed());
    }
    puts.sort();
    println!("one slow PUT: p50 {:.2?}", puts[puts.len() / 2]);
    let node = rig.node(1, proxy.port, false).await;
    for load in LOADS {
        proxy.faults.take_calls();
        let result = rig.bench(&node, &format!("{load} --keep")).await;
        println!("bucket WAL, {load}: {result}, {} PUTs/s", proxy.faults.count("put", "") / 10);
    }
}

/// One stream that is several times the size of the node's caches.
async fn replay(pico: &str) {
    const PIECE_BYTES: u64 = 1 << 20;
    let rig = Rig::start(pico).await;
    let proxy = rig.far_bucket().await;
    let node = rig.node(1, proxy.port, false).await;
    let read = &rig.report(&node, "-b 65536 -n 4 -w 64 -d 20 --replay --keep").await["read"];
    let size_mib = read["bytes"].as_u64().unwrap() >> 20;
    println!("a replay of {size_mib} MiB: {:.0} MiB/s", read["mib_per_sec"].as_f64().unwrap());
    drop(node);

    let bucket = Minio::bucket(proxy.port);
    bucket.put("whole", vec![1; 64 * PIECE_BYTES as usize].into()).await.unwrap();
    let (began, pieces) = (Instant::now(), (0..64).cycle().take(1024));
    let get = |piece| bucket.get_range("whole", piece * PIECE_BYTES..(piece + 1) * PIECE_BYTES);
    stream::iter(pieces)
        .for_each_concurrent(32, async |piece| drop(get(piece).await.unwrap()))
        .await;
    println!(
        "the bucket itself, 32 GETs at a time: {:.0} MiB/s",
        1024.0 / began.elapsed().as_secs_f64()
    );
}

/// Node 1 is killed while it takes appends to all the streams, as fast as it can.
async fn failover(pico: &str, streams: &str, wal_in_postgres: bool) {
    let rig = Rig::start(pico).await;
    let mut one = rig.node(1, rig.minio.port, wal_in_postgres).await;
    let two = rig.node(2, rig.minio.port, wal_in_postgres).await;
    rig.run(&one, "admin set-slots 2 --slots 0").await;
    rig.run(&one, "create /probe").await;
    let load = format!("bench -b 256 -w 256 -d 600 --http2 --no-read --keep --streams {streams}");
    let mut load = rig.command(&one, &load).stderr(Stdio::piped()).spawn().unwrap();
    let mut progress = BufReader::new(load.stderr.take().unwrap()).lines();
    let probe = Client::new(&two.url).unwrap().stream("/probe".parse().unwrap());
    let (mut transfers, mut rate) = (Vec::new(), String::new());
    for second in 1..=20 {
        rate = progress.next_line().await.unwrap().expect("the load runs");
        if second % 3 == 0 && second <= 12 {
            probe.append([Record::of_body(b"not yet checkpointed")]).await.unwrap();
            let began = Instant::now();
            rig.run(
                &one,
                &format!("admin transfer /probe --to-node {} --wait", 1 + second / 3 % 2),
            )
            .await;
            transfers.push(began.elapsed());
        }
    }
    let end = probe.append([Record::of_body(b"before")]).await.unwrap().next;
    let killed = Instant::now();
    one.process.kill().await.unwrap();
    load.kill().await.unwrap();
    let mut options = AppendOptions::default();
    options.expect_next = Some(end);
    while probe.append_with([Record::of_body(b"after")], &options).await.is_err() {
        sleep(Duration::from_millis(10)).await;
    }
    let wal = if wal_in_postgres { "Postgres" } else { "bucket" };
    println!(
        "{wal} WAL, {streams} streams: transfers {transfers:.2?}, failover {:.2?}",
        killed.elapsed()
    );
    println!("  the load at {}", rate.split("read").next().unwrap().trim());
}

#[tokio::main]
async fn main() {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let Some((pico, counts)) = args.split_first() else {
        return eprintln!("usage: remote_bench PICO [STREAMS…]");
    };
    if counts.is_empty() {
        postgres_wal(pico).await;
        bucket_wal(pico).await;
        replay(pico).await;
    }
    for streams in counts {
        for wal_in_postgres in [true, false] {
            failover(pico, streams, wal_in_postgres).await;
        }
    }
}
