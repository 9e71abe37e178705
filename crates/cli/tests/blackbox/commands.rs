//! The stream commands, profiles and the benchmark.

use std::os::unix::fs::PermissionsExt;

use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::{Node, Ran, free_port, in_time};

pub(crate) fn numbers(count: usize) -> String {
    (1..=count).map(|number| format!("{number}\n")).collect()
}

#[tokio::test]
async fn the_life_of_a_stream() {
    let node = Node::started("").await;
    assert_eq!(
        node.pico("create /streams/orders --content-type text/plain").await.ok().err,
        "created=true\n"
    );
    assert_eq!(
        node.pico("create streams/orders --content-type text/plain").await.ok().err,
        "created=false\n"
    );
    let appended =
        node.pipe(numbers(1000).as_bytes(), "append /streams/orders --batch 100").await.ok();
    assert!(
        appended.err.starts_with("start=0 next=") && appended.err.ends_with(" next=1000\n"),
        "{}",
        appended.err
    );
    assert_eq!(
        node.pico("--http2 read /streams/orders --format raw").await.ok().out,
        numbers(1000)
    );
    assert_eq!(node.pico("read /streams/orders --from 998").await.out, "998\t999\n999\t1000\n");
    assert_eq!(node.pico("tail /streams/orders -n 1").await.out, "999\t1000\n");
    assert_eq!(node.pico("trim /streams/orders --seq 999").await.err, "trimmed start=999\n");
    assert_eq!(node.pico("read /streams/orders").await.out, "999\t1000\n");
    node.pico("read /streams/orders --from 0").await.fails(1, "the oldest record kept is 999");
    assert_eq!(node.pico("close /streams/orders").await.err, "closed next=1000\n");
    assert_eq!(
        node.pico("head /streams/orders").await.out,
        "partitions=1 start=999 next=1000 closed=true type=text/plain\n"
    );
    assert_eq!(
        node.pico("ls --prefix /streams").await.out,
        "/streams/orders partitions=1 closed=true\n"
    );
    for deleted in [true, false] {
        assert_eq!(
            node.pico("delete /streams/orders").await.ok().err,
            format!("deleted={deleted}\n")
        );
    }
    node.pico("head /streams/orders").await.fails(1, "not found");
}

#[tokio::test]
async fn settings_partitions_and_odd_names() {
    let node = Node::started("").await;
    assert!(
        node.pico("create /a.b?é#%41 --ttl 60 --retention-ms 9000")
            .await
            .ok()
            .err
            .contains("HTTP-only")
    );
    let changed = "partitions=2\nretention.ms=-\nretention.bytes=-\nkafka_topic=-\n";
    assert_eq!(
        node.pico("alter /a.b?é#%41 --partitions 2 --retention-ms NONE").await.ok().out,
        changed
    );
    let described = format!(
        "content_type=application/octet-stream\nclosed=false\nttl=60\nexpires_at=-\n{changed}"
    );
    assert_eq!(node.pico("describe /a.b?é#%41").await.out, described);
    assert_eq!(node.pico("ls").await.out, "/a.b?é#%41 partitions=2 closed=false\n");
    node.pico("read /a.b?é#%41").await.fails(1, "--partition");
    node.pipe(b"x", "append /a.b?é#%41 --key abc").await.ok();
    assert_eq!(node.pico("read /a.b?é#%41 --partition 1").await.out, "0\tx\n");
    node.pico("create /s --ttl 1 --expires-at 2999-01-01T00:00:00Z")
        .await
        .fails(2, "cannot be used with");
}

#[tokio::test]
async fn tail_follows_through_a_restart_until_the_close() {
    let mut node = Node::started("").await;
    node.send("POST /s\nPico-Create: true", "old").await;
    let mut tail = node.command("tail /s -f -n 1").spawn().unwrap();
    let mut lines = BufReader::new(tail.stdout.take().unwrap()).lines();
    assert_eq!(in_time(lines.next_line()).await.unwrap().unwrap(), "0\told");
    node.kill_and_restart().await;
    node.send("POST /s\nPico-Closed: true", b"\xff\xfe").await;
    assert_eq!(in_time(lines.next_line()).await.unwrap().unwrap(), "1\t<2 bytes>");
    Ran::of(tail, b"").await.ok();
}

#[tokio::test]
async fn a_closed_pipe_ends_a_read_quietly() {
    let node = Node::started("").await;
    node.pico("create /s").await;
    node.pipe(numbers(50_000).as_bytes(), "append /s --batch 10000").await.ok();
    for command in ["read /s", "tail /s -f -n 50000"] {
        let mut reader = node.command(command).spawn().unwrap();
        drop(reader.stdout.take());
        assert_eq!(Ran::of(reader, b"").await.ok().err, "");
    }
}

#[tokio::test]
async fn a_flag_outranks_its_variable_which_outranks_the_profile() {
    let node = Node::started("").await;
    let dead = format!("http://127.0.0.1:{}", free_port());
    let bare = async |args: &str| {
        Ran::of(node.command(args).env_remove("PICO_ENDPOINT").spawn().unwrap(), b"").await
    };
    bare("config set empty").await.fails(1, "nothing to set");
    bare(&format!("config set dead --endpoint {dead}")).await.ok();
    bare(&format!("--http2 config set live --endpoint {}", node.url)).await.ok();
    assert_eq!(
        bare("config ls").await.out,
        format!("dead (default)\t{dead}\nlive\t{} http2\n", node.url)
    );
    assert_eq!(
        bare("ls").await.fails(1, "").err,
        format!("pico: cannot connect to {dead}: connection refused. Is `pico serve` running?\n")
    );
    bare("ls --profile live").await.ok();
    node.pico("ls").await.ok();
    node.pico(&format!("ls --endpoint {dead}")).await.fails(1, "cannot connect");
    node.pico(&format!("ls --endpoint {dead},{}", node.url)).await.ok();

    bare("config use live").await.ok();
    bare("config rm dead").await.ok();
    bare("ls --profile dead").await.fails(1, "no profile");
    let path = bare("config path").await.out.trim().to_owned();
    assert_eq!(std::fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    let saved = std::fs::read_to_string(&path).unwrap();
    std::fs::write(&path, format!("\u{feff}{}", saved.replace('\n', "\r\n"))).unwrap();
    assert_eq!(bare("config get").await.ok().out, format!("live\t{} http2\n", node.url));
    std::fs::write(&path, format!("{saved}colour = true\n")).unwrap();
    bare("ls").await.fails(1, "unknown field `colour`");
}

#[tokio::test]
async fn bench_reads_back_what_it_wrote_and_cleans_up() {
    let node = Node::started("").await;
    let replay = format!("--replay -w 2 --protocol ds --endpoint {}/_ds", node.url);
    for flags in ["-n 3 -w 4 --readers 2", "--producer -t 1 --http2", &replay] {
        let ran = node
            .pico(&format!("bench -d 1 -b 50 --streams 3 --interval 0 --output json {flags}"))
            .await
            .ok();
        let report: serde_json::Value = serde_json::from_str(&ran.out).unwrap();
        assert_eq!(
            report["write"]["bytes"].as_u64(),
            report["write"]["records"].as_u64().map(|records| records * 50)
        );
        assert!(report["write"]["p50_ms"].is_number() && report["read"]["records"].is_number());
        assert_eq!(report["read"]["p99_ms"].is_number(), !flags.contains("--replay"));
    }
    assert_eq!(node.pico("ls").await.out, "");
    assert!(node.pico("completions bash").await.ok().out.contains("--retention-ms"));
}

#[tokio::test]
async fn admin_ready_finds_the_listener_by_the_nodes_own_variable() {
    let node = Node::started("").await;
    let port = node.admin_url.rsplit_once(':').unwrap().1;
    let ready = async |listen: &str, endpoint: &str| {
        let mut command = node.command("admin ready");
        command.env("PICO_ADMIN_LISTEN", listen).env("PICO_ADMIN_ENDPOINT", endpoint);
        crate::harness::Ran::of(command.spawn().unwrap(), b"").await
    };
    for host in ["0.0.0.0", "127.0.0.1", "localhost"] {
        assert_eq!(ready(&format!("{host}:{port}"), "").await.ok().out, "node=1 ready=true\n");
    }
    ready(port, "").await.fails(1, "PICO_ADMIN_LISTEN: expected a host and a port");
    ready(port, &node.admin_url).await.ok();
}
