//! The local disk, when it is full, when it fails, and when the power might.
#![cfg(target_os = "linux")]

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};

use crate::harness::{Node, PICO, bodies, eventually};

/// Runs the node under strace, as a child of this process all the same.
fn traced(options: &str) -> Node {
    let mut node = Node::new("");
    node.launcher = format!("strace -D -f -y -o trace {options} {PICO}")
        .split(' ')
        .map(str::to_owned)
        .collect();
    node
}

fn pid(node: &Node) -> Pid {
    Pid::from_raw(node.child().id().unwrap() as i32).unwrap()
}

#[tokio::test]
async fn a_full_disk_acknowledges_nothing_and_loses_nothing() {
    let mut node = Node::new("");
    node.launcher =
        ["sh", "-c", "trap '' XFSZ; exec \"$0\" \"$@\"", PICO].map(str::to_owned).into();
    node.start().await;
    node.send("POST /s\nPico-Create: true", "before").await.is(200, "");
    let limit = |current| {
        prlimit(Some(pid(&node)), Resource::Fsize, Rlimit { current, maximum: None }).unwrap()
    };

    // No file may now grow past the first few bytes of the next batch.
    limit(Some(4096 + 20));
    let post = "POST /s\nPico-Producer-Id: p\nPico-Producer-Epoch: 0\nPico-Producer-Seq: 0";
    node.send(post, "during").await.refused(504, "timeout", "File too large");
    node.send("POST /s", "refused")
        .await
        .refused(503, "unavailable", "the WAL cannot be written")
        .is(503, "retry-after=1");
    assert_eq!(bodies(&node.stream("/s")).await, ["before"]);

    limit(None);
    eventually(async || node.send(post, "during").await.status == 200).await;
    node.kill_and_restart().await;
    assert_eq!(bodies(&node.stream("/s")).await, ["before", "during"]);
}

#[tokio::test]
#[ignore = "needs strace"]
async fn strace_shows_that_nothing_is_acknowledged_after_a_failed_sync() {
    let mut node = traced("-e trace=fdatasync -e inject=fdatasync:error=EIO:when=4");
    node.start().await;
    node.http("PUT /s").await;
    let mut acknowledged = Vec::new();
    let failure = loop {
        let body = acknowledged.len().to_string();
        match node.send("POST /s", &body).await {
            answer if answer.status == 200 && acknowledged.len() < 1000 => acknowledged.push(body),
            answer => break answer,
        }
    };
    failure.refused(500, "durability", "Input/output error");
    assert_eq!(node.exited().await.0, Some(1));

    node.launcher = vec![PICO.to_owned()];
    node.start().await;
    assert!(
        !acknowledged.is_empty() && bodies(&node.stream("/s")).await.starts_with(&acknowledged)
    );
}

#[tokio::test]
#[ignore = "needs strace"]
async fn strace_shows_each_file_and_its_folder_synced_before_they_are_relied_on() {
    let mut node = traced("-e trace=fsync,fdatasync,writev,write,sendto,unlink,unlinkat");
    node.start().await;
    node.http("PUT /s").await;
    node.send("POST /s", "x").await.is(200, "");
    kill_process(pid(&node), Signal::TERM).unwrap();
    node.exited().await;
    let trace = std::fs::read_to_string(node.folder.path().join("trace")).unwrap();
    let mut calls = trace.lines();
    for (call, target) in [
        ("fsync(", "meta.db-wal>"),
        ("(", "HTTP/1.1 201"),
        ("fsync(", "/wal/1>"),
        ("fdatasync(", ".segment>"),
        ("(", "HTTP/1.1 200"),
        ("fsync(", "/data/0"),
        ("fsync(", "/data>"),
        ("fsync(", "meta.db-wal>"),
        ("unlink", ".segment"),
    ] {
        assert!(
            calls.any(|line| line.contains(call) && line.contains(target)),
            "no {call} of {target} in its place:\n{trace}"
        );
    }
}
