//! Starting and stopping `pico serve`.

use rustix::process::Signal;

use crate::harness::{Node, PICO, Ran, eventually, program};

async fn refusal(node: &Node) -> Ran {
    Ran::of(node.serve().spawn().unwrap(), b"").await
}

#[tokio::test]
async fn sigterm_fails_readiness_and_then_stops_cleanly() {
    let mut node =
        Node::started("--meta-url sqlite:./data/meta.db --storage -2@file://./objects").await;
    assert_eq!(node.admin("GET /health", "").await.is(200, "").text(), "ok");
    assert_eq!(node.admin("GET /ready", "").await.is(200, "").json()["nodeId"], 1);
    node.send("POST /s\nPico-Create: true", "kept").await.is(200, "");
    let (code, lines) = node.stop(Signal::TERM).await;
    let kafka = format!("kafka on {0} (advertised {0})", node.kafka);
    assert_eq!(
        (code, lines),
        (Some(0), vec![format!("admin on {}", node.admin_url), kafka, "shutting down".to_owned()])
    );

    node.args.truncate(7);
    node.args.push("--storage=-2@file://./objects".to_owned());
    node.env.push(("PICO_SHUTDOWN_DRAIN_SEC".to_owned(), "1000".to_owned()));
    node.env.push(("PICO_WAL".to_owned(), String::new()));
    node.start().await;
    crate::harness::send_signal(node.child(), Signal::TERM);
    eventually(async || node.admin("GET /ready", "").await.status == 503).await;
    assert_eq!(node.http("GET /s?format=raw").await.text(), "kept");
    assert_eq!(node.log(), "", "a clean stop leaves nothing to recover");
}

#[tokio::test]
async fn a_second_process_on_the_same_database_is_refused() {
    let node = Node::started("").await;
    let second = Node::new("--meta-url sqlite:link.db");
    std::os::unix::fs::symlink(
        node.folder.path().join("data/meta.db"),
        second.folder.path().join("link.db"),
    )
    .unwrap();
    refusal(&node).await.fails(1, "pico: another process is using ./data/meta.db");
    refusal(&second).await.fails(1, "another process is using link.db");
    node.http("PUT /s").await.is(201, "");
}

#[tokio::test]
async fn a_start_that_cannot_work_says_why() {
    let running = Node::started("").await;
    let taken = format!("--listen {}", running.url.trim_start_matches("http://"));
    for (flags, code, cause) in [
        ("--listen 0.0.0.0:0", 1, "--insecure-allow-remote"),
        (&taken, 1, "--listen"),
        ("--storage ./objects", 1, "--storage: expected file://"),
        ("--storage file://./o?batchIntervall=5", 1, "the known ones are"),
        ("--meta-url mysql://u:hunter2@h/d", 1, "--meta-url: expected"),
        ("--cors-origin app.example", 1, "https://app.example"),
        ("--long-poll-timeout-sec soon", 2, "expected seconds"),
    ] {
        let mut node = Node::new("");
        node.args =
            format!("serve --no-admin --no-kafka {flags}").split(' ').map(str::to_owned).collect();
        assert!(!refusal(&node).await.fails(code, cause).err.contains("hunter2"));
    }
}

#[tokio::test]
async fn storage_that_lacks_the_records_is_refused() {
    for signal in [Signal::TERM, Signal::KILL] {
        let mut node = Node::started("").await;
        node.send("POST /s\nPico-Create: true", "kept").await.is(200, "");
        node.stop(signal).await;
        node.args.push("--storage=file://./elsewhere".to_owned());
        refusal(&node).await.fails(1, "point --storage");
        node.args.pop();
        node.start().await;
        assert_eq!(node.http("GET /s?format=raw").await.text(), "kept");
    }
}

#[tokio::test]
async fn every_flag_has_a_variable_whose_value_help_does_not_show() {
    let folder = tempfile::tempdir().unwrap();
    let mut help = program(PICO, folder.path());
    help.args(["serve", "--help"]).env("PICO_META_URL", "postgres://u:hunter2@h/d");
    let help = Ran::of(help.spawn().unwrap(), b"")
        .await
        .ok()
        .out
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    let flags = help
        .split(' ')
        .filter_map(|word| word.strip_prefix("--"))
        .map(|flag| flag.split(['[', ']', ',', ';']).next().unwrap());
    let flags: Vec<_> = flags.filter(|flag| *flag != "help").collect();
    assert!(flags.len() > 15 && !help.contains("hunter2"), "{help}");
    for flag in flags {
        assert!(
            help.contains(&format!("[env: PICO_{}]", flag.to_uppercase().replace('-', "_"))),
            "{flag}"
        );
    }
}
