//! What every listener shares, whichever protocol it speaks.

mod intake;

use pico_runtime::Backoff;
use tokio::net::{TcpListener, TcpStream};

pub use intake::{Busy, Intake, Share};

/// Running out of file descriptors pauses accepting; it does not end the node.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    let mut backoff = Backoff::new("accepting a connection");
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                let _ = socket.set_nodelay(true);
                return socket;
            }
            Err(error) => backoff.wait(&error).await,
        }
    }
}
