//! Deleting the rows of subscriptions that are gone, which the steward does a page at a time.

use std::time::Duration;

use pico_engine::Engine;
use tokio::time::sleep;

use crate::desk::{fresh_state, in_time};
use crate::error::Result;

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) async fn keep_sweeping(engine: &Engine) {
    loop {
        sleep(SWEEP_INTERVAL).await;
        if engine.cluster().steward() == Some(engine.epoch())
            && let Err(error) = sweep(engine).await
        {
            tracing::debug!("sweeping deleted subscriptions: {error}");
        }
    }
}

async fn sweep(engine: &Engine) -> Result<()> {
    let meta = engine.meta();
    let numbers = in_time(async { Ok(meta.subscriptions_with_rows().await?) }).await?;
    if numbers.is_empty() {
        return Ok(());
    }
    // Read second, so that it has any subscription that is new enough to have those rows.
    let state = fresh_state(engine).await?;
    for number in numbers {
        while state.subscriptions.numbered(number).is_none()
            && in_time(async { Ok(meta.forget_subscription(engine.epoch(), number).await?) })
                .await?
        {}
    }
    Ok(())
}
