//! Where a webhook may lead. Addresses other than loopback only ever go to pure functions.

use std::net::Ipv4Addr;
use std::sync::Arc;

use pico_subscriptions::{Guard, Lookup, WebhookClient, Webhooks};
use tokio::net::TcpListener;

use super::webhooks::Hook;
use crate::harness::in_time;

const STRICT: Guard = Guard { allows_loopback: false };
const LOOSE: Guard = Guard { allows_loopback: true };

#[test]
fn only_public_addresses_are_permitted() {
    let inward = "0.0.0.0 10.1.2.3 100.64.0.1 100.127.255.255 168.63.129.16 169.254.169.254 172.16.0.1 \
        172.31.255.255 192.0.0.8 192.168.1.1 198.19.0.1 224.0.0.1 255.255.255.255 :: ::10.0.0.1 \
        ::ffff:10.0.0.1 64:ff9b::a00:1 64:ff9b::7f00:1 64:ff9b:1::1 2001::1 2002:a00:1:: fc00::1 fd00:ec2::254 fe80::1 ff02::1";
    let public = "1.1.1.1 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255 \
        ::ffff:8.8.8.8 64:ff9b::808:808 2606:4700::1111";
    for (addresses, expected) in [
        (inward, [false; 2]),
        ("127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1", [false, true]),
        (public, [true; 2]),
    ] {
        for address in addresses.split(' ') {
            assert_eq!(
                [STRICT, LOOSE].map(|guard| guard.permits(address.parse().unwrap())),
                expected,
                "{address}"
            );
        }
    }
}

#[test]
fn a_url_is_judged_by_what_it_means_however_it_is_spelled() {
    for (url, cause) in [
        ("http://hook.example", "https://"),
        ("file:///etc/hosts", "https://"),
        ("https://jo:secret@hook.example", "password"),
        ("https://LOCALHOST./", "node itself"),
        ("https://2130706433/", "node itself"),
        ("https://0xa.1/", "not public"),
        ("https://[::ffff:a9fe:a9fe]/", "not public"),
        ("hook.example", "malformed"),
    ] {
        let refusal = STRICT.check_url(url).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{url}: {refusal}");
    }
    assert!(STRICT.check_url("HTTPS://Hook.example/a?b").is_ok());
    assert!(
        LOOSE.check_url("http://localhost:1/").is_ok()
            && LOOSE.check_url("http://hook.example").is_err()
    );
}

#[tokio::test]
async fn a_name_that_resolves_inward_is_not_dialled() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://hook.example:{}/", listener.local_addr().unwrap().port());
    let post = async |guard| {
        let lookup: Lookup = Arc::new(|_| Box::pin(async { Ok(vec![Ipv4Addr::LOCALHOST.into()]) }));
        let client = WebhookClient::with_lookup(Default::default(), guard, lookup);
        client.post(&url, "signature".to_owned(), String::new()).await
    };
    tokio::select! {
        biased;
        _ = listener.accept() => panic!("it was dialled"),
        answer = post(STRICT) => assert!(answer.unwrap_err().contains("no public address")),
    }
    tokio::select! {
        accepted = in_time(listener.accept()) => assert!(accepted.is_ok()),
        answer = post(LOOSE) => panic!("it was not dialled: {answer:?}"),
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed_and_a_long_answer_is_not_read() {
    let mut hook = Hook::answering(&[(307, ""), (200, &"x".repeat(65 << 10))]).await;
    let client = WebhookClient::new(Default::default(), LOOSE);
    for cause in ["answered 307", "64 KiB"] {
        let error =
            client.post(&hook.url, "signature".to_owned(), String::new()).await.unwrap_err();
        assert!(error.contains(cause), "{error}");
        assert!(hook.calls.try_recv().is_ok() && hook.calls.is_empty());
    }
}
