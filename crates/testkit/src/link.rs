//! A TCP proxy that stands for the network between a node and a server.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub struct Link {
    pub port: u16,
    state: Arc<State>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    is_cut: watch::Sender<bool>,
    /// What to look for in requests, and how many more replies to lose.
    doomed: Mutex<(&'static str, usize)>,
}

impl Link {
    /// To a port on loopback.
    pub async fn to(server: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, state) = (listener.local_addr().unwrap().port(), Arc::<State>::default());
        let shared = state.clone();
        let accept = async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, server, shared.clone()));
            }
        };
        Self { port, state, _task: AbortOnDropHandle::new(tokio::spawn(accept)) }
    }

    /// While it is cut, neither side hears anything. What was sent arrives once it is mended.
    pub fn set_cut(&self, is_cut: bool) {
        self.state.is_cut.send_replace(is_cut);
    }

    /// Closes the connection in place of the reply, for the next requests that hold `text`.
    pub fn lose_replies_to(&self, text: &'static str, times: usize) {
        *self.state.doomed.lock() = (text, times);
    }

    pub fn replies_left_to_lose(&self) -> usize {
        self.state.doomed.lock().1
    }
}

async fn carry(mut client: TcpStream, server: u16, state: Arc<State>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", server)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let is_doomed = Mutex::new(false);
    let requests = pump(from_client, to_server, &state, |bytes| {
        let (text, times) = &mut *state.doomed.lock();
        if *times > 0 && bytes.windows(text.len()).any(|window| window == text.as_bytes()) {
            (*times, *is_doomed.lock()) = (*times - 1, true);
        }
        true
    });
    let replies = pump(from_server, to_client, &state, |_| !*is_doomed.lock());
    tokio::select! {
        ended = requests => ended,
        ended = replies => ended,
    }
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    state: &State,
    passes: impl Fn(&[u8]) -> bool,
) -> std::io::Result<()> {
    let (mut buffer, mut is_cut) = (vec![0; 64 << 10], state.is_cut.subscribe());
    loop {
        let read = from.read(&mut buffer).await;
        let _ = is_cut.wait_for(|is_cut| !is_cut).await;
        let bytes = &buffer[..read?];
        if bytes.is_empty() || !passes(bytes) {
            return Ok(());
        }
        to.write_all(bytes).await?;
    }
}
