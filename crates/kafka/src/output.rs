//! The sending half of a connection. Replies that are ready together go out together.

use std::io;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use pico_runtime::{Account, Charge};
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::{SemaphorePermit, mpsc};
use tokio::time::{Instant, timeout};

use crate::api::produce::Reply;
use crate::error::Fatal;

/// Clients close their idle connections a little sooner than this.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(600);

/// A reply, with the turn and the room that it has until it is sent.
pub(crate) type Owed<'a> = (Reply<'a>, SemaphorePermit<'a>, Charge);

pub(crate) struct Output<'a, W> {
    pub(crate) socket: BufWriter<W>,
    pub(crate) account: &'a Account,
}

impl<W: AsyncWrite + Unpin> Output<'_, W> {
    pub(crate) async fn send(
        mut self,
        mut owed: mpsc::UnboundedReceiver<Owed<'_>>,
        answered: &Mutex<Option<Instant>>,
    ) -> Result<(), Fatal> {
        while let Some((reply, _turn, _room)) = self.flush_unless_ready(owed.recv()).await? {
            match self.flush_unless_ready(reply).await? {
                Ok(frame) => in_time(self.account, self.socket.write_all(&frame)).await?,
                Err(reason) => {
                    return in_time(self.account, self.socket.flush()).await.and(Err(reason));
                }
            }
            if owed.is_empty() {
                *answered.lock() = Some(Instant::now());
            }
        }
        in_time(self.account, self.socket.shutdown()).await
    }

    async fn flush_unless_ready<T>(&mut self, next: impl Future<Output = T>) -> Result<T, Fatal> {
        let mut next = std::pin::pin!(next);
        match next.as_mut().now_or_never() {
            Some(ready) => Ok(ready),
            None => {
                in_time(self.account, self.socket.flush()).await?;
                Ok(next.await)
            }
        }
    }
}

async fn in_time(
    account: &Account,
    write: impl Future<Output = io::Result<()>>,
) -> Result<(), Fatal> {
    let _awaiting = account.awaiting();
    Ok(timeout(IDLE_TIMEOUT, write).await.map_err(|_| Fatal::Ended("it stopped reading"))??)
}
