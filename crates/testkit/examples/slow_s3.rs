//! Adds a delay to each PUT on its way to an S3 server on loopback, for benchmarks. It prints its port.
//!
//!     cargo run --release -p pico-testkit --example slow_s3 -- SERVER_PORT DELAY_MS

use std::time::Duration;

use pico_testkit::{Fault, S3Proxy};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let numbers: Vec<u16> = std::env::args().skip(1).filter_map(|arg| arg.parse().ok()).collect();
    let [server, delay_ms] = numbers[..] else {
        return eprintln!("usage: slow_s3 SERVER_PORT DELAY_MS");
    };
    let proxy = S3Proxy::to(server).await;
    proxy.faults.inject(
        "put",
        "",
        Fault::Slow(Duration::from_millis(delay_ms.into()), Duration::ZERO),
        usize::MAX,
    );
    println!("{}", proxy.port);
    std::future::pending().await
}
