//! Background work on streams that no one has asked for. Each job finds its work through an index,
//! so an idle stream costs it nothing.

mod expiry;

use std::sync::Arc;

use crate::Error;
use crate::shared::Shared;

pub(crate) fn start(shared: &Arc<Shared>) {
    repeat(shared, "expiry", |shared| async move { expiry::run(&shared).await });
}

/// Runs a job again and again. One that fails has changed nothing that matters, and waits its turn.
fn repeat<F>(shared: &Arc<Shared>, name: &'static str, job: fn(Arc<Shared>) -> F)
where
    F: Future<Output = Result<(), Error>> + Send + 'static,
{
    shared.spawn(|shared| async move {
        let mut last_error = None;
        loop {
            tokio::time::sleep(shared.config.upkeep_interval).await;
            match job(shared.clone()).await {
                Ok(()) => last_error = None,
                Err(Error::Fenced) => return Err(Error::Fenced),
                Err(error) if last_error.as_ref() == Some(&error) => {}
                Err(error) => tracing::warn!(
                    "{name} failed and will be retried: {}",
                    last_error.insert(error)
                ),
            }
        }
    });
}
