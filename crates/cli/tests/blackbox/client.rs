//! The Rust client, where the commands do not already show it at work.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use pico_client::{AppendOptions, Client, Offset, ProducerOptions, Record, Settings};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::harness::{Node, bodies};

/// A server that gives every request the same answer, and counts them.
async fn parrot(answer: String) -> (String, Arc<AtomicUsize>) {
    let (listener, count) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<AtomicUsize>::default());
    let (url, counter) = (format!("http://{}", listener.local_addr().unwrap()), count.clone());
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let _ = socket.read(&mut [0; 65536]).await;
            counter.fetch_add(1, Ordering::SeqCst);
            let _ = socket.write_all(answer.as_bytes()).await;
        }
    });
    (url, count)
}

#[tokio::test]
async fn a_redirect_is_followed_with_its_body_and_remembered() {
    let node = Node::started("").await;
    node.stream("/s").create(Settings::default()).await.unwrap();
    let (url, asked) =
        parrot(format!("HTTP/1.1 307 x\r\nLocation: {}/s\r\nContent-Length: 0\r\n\r\n", node.url))
            .await;
    let stream = Client::new(&url).unwrap().stream("/s".parse().unwrap());
    for body in ["a", "b"] {
        stream.append([Record::of_body(body.as_bytes())]).await.unwrap();
    }
    assert_eq!(
        (bodies(&stream).await, asked.load(Ordering::SeqCst)),
        (vec!["a".to_owned(), "b".to_owned()], 1)
    );
}

#[tokio::test]
async fn an_append_that_may_have_happened_is_not_sent_again() {
    for answer in ["", "HTTP/1.1 504 x\r\nContent-Length: 0\r\n\r\n"] {
        let (url, asked) = parrot(answer.to_owned()).await;
        let error = Client::new(&url)
            .unwrap()
            .stream("/s".parse().unwrap())
            .append([Record::default()])
            .await
            .unwrap_err();
        assert!(error.may_have_happened() && asked.load(Ordering::SeqCst) == 1, "{error}");
    }
}

#[tokio::test]
async fn conditions_and_fencing_surface_as_codes() {
    let node = Node::started("").await;
    let stream = node.stream("/s");
    stream.create(Settings::default()).await.unwrap();
    let mut conditional = AppendOptions::default();
    conditional.expect_next = Some(Offset(1));
    assert_eq!(
        stream.append_with([Record::default()], &conditional).await.unwrap_err().code(),
        Some("match_failed")
    );

    let [mut old, mut new] = [0, 1].map(|epoch| {
        let mut options = ProducerOptions::default();
        (options.id, options.epoch) = ("same".to_owned(), epoch);
        stream.producer(options)
    });
    for producer in [&mut old, &mut new] {
        producer.send(Record::of_body(b"x")).await.unwrap();
        producer.flush().await.unwrap();
    }
    old.send(Record::of_body(b"zombie")).await.unwrap();
    let failure = old.flush().await.unwrap_err();
    assert_eq!((failure.error.code(), failure.records), (Some("fenced"), 1..2));
    assert_eq!(bodies(&stream).await, ["x", "x"]);
}
