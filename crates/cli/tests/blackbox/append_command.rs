//! `pico append`, with input as people really have it.

use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin};

use crate::commands::numbers;
use crate::harness::{Node, Ran, bodies, eventually, send_signal};

#[tokio::test]
async fn line_endings_and_a_bom_change_nothing() {
    let node = Node::started("").await;
    for (index, input) in
        ["a\n\nb c\n", "a\r\n\r\nb c\r\n", "\u{feff}a\n\nb c", "\u{feff}a\r\n\r\nb c\r"]
            .into_iter()
            .enumerate()
    {
        node.pico(&format!("create /{index}")).await;
        node.pipe(input.as_bytes(), &format!("append /{index}")).await.ok();
        assert_eq!(bodies(&node.stream(&format!("/{index}"))).await, ["a", "", "b c"], "{input:?}");
    }
    node.pico("create /bytes").await;
    node.pipe("\u{feff}".as_bytes(), "append /bytes").await.ok();
    node.pipe(b"caf\xe9\n", "append /bytes").await.ok();
    node.pipe(b"one\r\ntwo\n", "append /bytes --whole").await.ok();
    assert_eq!(node.pico("read /bytes --format raw").await.bytes, b"caf\xe9\none\r\ntwo\n\n");
}

#[tokio::test]
async fn a_refused_line_is_named_and_those_before_it_are_stored() {
    let node = Node::started("--max-request-size 2000000").await;
    node.pico("create /json --content-type application/json").await;
    node.pipe(b"1\n\n \r\n{\"a\":2}\n{oops\n3\n", "append /json --batch 10")
        .await
        .fails(1, "line 5 is not JSON");
    assert_eq!(bodies(&node.stream("/json")).await, ["1", "{\"a\":2}"]);

    node.pico("create /s").await;
    let input = format!("a\nb\n{}\nc\n", "x".repeat(3_000_000));
    node.pipe(input.as_bytes(), "append /s --batch 10")
        .await
        .fails(1, "line 3 was refused")
        .fails(1, "--max-request-size");
    node.pipe(b"{\"id\":1}\n", "append /s --format jsonl").await.fails(1, "line 1 is not a record");
    node.pico("close /s").await;
    node.pipe(b"d\n", "append /s")
        .await
        .fails(1, "line 1 was refused, so nothing was stored: the stream is closed");
    assert_eq!(bodies(&node.stream("/s")).await, ["a", "b"]);
}

#[tokio::test]
async fn jsonl_copies_a_stream_whole() {
    let node = Node::started("").await;
    let records = r#"{"body_b64":"AP8K","headers":[{"name":"h","value_b64":"/w=="},{"name":"h","value":null}],"key":"k"
                     {"body":null,"key_b64":"gA=="
                     {"body":"two\r\nlines""#;
    let records: Vec<_> = records.lines().map(str::trim).collect();
    let mut input = records.iter().map(|record| format!("{record}}}\n")).collect::<String>();
    for stream in ["/first", "/copy"] {
        node.pico(&format!("create {stream}")).await;
        node.pipe(input.as_bytes(), &format!("append {stream} --format jsonl")).await.ok();
        input = node.pico(&format!("read {stream} --format jsonl")).await.out;
        assert_eq!(
            input.lines().map(|line| line.split(",\"seq\"").next().unwrap()).collect::<Vec<_>>(),
            records
        );
    }
}

/// The first word of a field in a process's `/proc` status.
fn process_status(process: &Child, field: &str) -> String {
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", process.id().unwrap())).unwrap();
    let (_, value) = status.split_once(&format!("\n{field}:")).unwrap();
    value.split_whitespace().next().unwrap().to_owned()
}

fn is_asleep(process: &Child) -> bool {
    process_status(process, "State") == "S"
}

/// Starts an append, sees its first line stored, and pauses the node. Then gives the append two and
/// a half more lines and a Ctrl-C, and returns once it has taken that signal.
async fn interrupt_while_paused(node: &Node) -> (Child, ChildStdin) {
    node.pico("create /s").await;
    let mut append = node.command("append /s --batch 1000").spawn().unwrap();
    let mut stdin = append.stdin.take().unwrap();
    stdin.write_all(b"first\n").await.unwrap();
    eventually(async || bodies(&node.stream("/s")).await == ["first"]).await;

    send_signal(node.child(), Signal::STOP);
    eventually(async || process_status(node.child(), "State") == "T").await;
    stdin.write_all(b"second\nthird\nhalf a li").await.unwrap();
    send_signal(&append, Signal::INT);
    let has_no_pending_signal =
        || process_status(&append, "ShdPnd").bytes().all(|digit| digit == b'0');
    eventually(async || has_no_pending_signal() && is_asleep(&append)).await;
    (append, stdin)
}

#[tokio::test]
async fn lines_go_as_they_arrive_and_ctrl_c_stores_the_whole_ones() {
    let node = Node::started("").await;
    let (append, _open_stdin) = interrupt_while_paused(&node).await;
    send_signal(node.child(), Signal::CONT);
    Ran::of(append, b"").await.fails(130, "stored 3 lines");
    assert_eq!(bodies(&node.stream("/s")).await, ["first", "second", "third"]);
}

#[tokio::test]
async fn after_ctrl_c_has_ended_its_input_it_waits_for_the_flush() {
    let node = Node::started("").await;
    let (append, stdin) = interrupt_while_paused(&node).await;
    let threads = || process_status(&append, "Threads").parse::<usize>().unwrap();
    let while_reading = threads();
    drop(stdin);
    // Once the thread that reads stdin has ended, the flush is what keeps the process alive.
    eventually(async || threads() < while_reading && is_asleep(&append)).await;
    send_signal(node.child(), Signal::CONT);
    Ran::of(append, b"").await.fails(130, "stored 3 lines");
    assert_eq!(bodies(&node.stream("/s")).await, ["first", "second", "third"]);
}

#[tokio::test]
async fn a_restart_of_the_node_loses_and_doubles_nothing() {
    let mut node = Node::started("").await;
    node.pico("create /s").await;
    let mut append =
        node.command("append /s --batch 7").stderr(std::process::Stdio::null()).spawn().unwrap();
    let (mut stdin, input) = (append.stdin.take().unwrap(), numbers(6000));
    for part in input.as_bytes().chunks(input.len() / 3 + 1) {
        let before = node.stream("/s").info().await.unwrap().unwrap().next;
        stdin.write_all(part).await.unwrap();
        eventually(async || node.stream("/s").info().await.unwrap().unwrap().next > before).await;
        node.kill_and_restart().await;
    }
    drop(stdin);
    Ran::of(append, b"").await.ok();
    assert_eq!(node.pico("read /s --format raw").await.out, input);
}
