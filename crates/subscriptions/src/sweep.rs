//! Deleting the rows of subscriptions that are gone, which the owner of the first shard does a page at a time.

use std::time::Duration;

use pico_engine::Engine;
use tokio::time::sleep;

use crate::api::{fresh_state, in_time};
use crate::error::Result;

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) async fn keep_sweeping(engine: &Engine) {
    loop {
        sleep(SWEEP_INTERVAL).await;
        if engine.cluster().first_shard_owner() == Some(engine.epoch())
            && let Err(error) = sweep(engine).await
        {
            tracing::debug!("sweeping deleted subscriptions: {error}");
        }
    }
}

async fn sweep(engine: &Engine) -> Result<()> {
    let meta = engine.coordinator().meta();
    let numbers = in_time(async { Ok(meta.links.subscriptions_with_rows().await?) }).await?;
    if numbers.is_empty() {
        return Ok(());
    }
    // Read the state after the rows, so that it includes every subscription that has rows.
    let state = fresh_state(engine).await?;
    for number in numbers {
        while state.subscriptions.numbered(number).is_none()
            && in_time(async { Ok(meta.links.forget_subscription(engine.epoch(), number).await?) })
                .await?
        {}
    }
    Ok(())
}
