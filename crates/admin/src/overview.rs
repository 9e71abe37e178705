//! The cluster's largest and busiest streams.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use pico_auth::Op;
use pico_engine::Vitals;
use pico_record::StreamName;
use pico_serve::{ApiError, Response};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::call::{Call, ok};

const TOP: usize = 10;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Rate {
    topic: StreamName,
    records_per_second: f64,
}

/// Each node knows its own rates, and gives just those when another asks.
pub(crate) async fn get(call: &Call<'_>) -> Result<Response, ApiError> {
    let is_visible = |(name, _): &(StreamName, _)| call.caller.may(Op::Head, Some(name.as_str()));
    let own = call.engine.operator().vitals().hottest.into_iter().filter(is_visible);
    let own = own.map(|(topic, records_per_second)| Rate { topic, records_per_second });
    if !call.hops.is_none() {
        return ok(&json!(Vec::from_iter(own)));
    }
    let is_other = |epoch| epoch != call.engine.epoch() && call.cluster.is_live(epoch);
    let others = call.cluster.nodes.iter().filter(|(epoch, _)| is_other(**epoch));
    let answers =
        join_all(Vec::from_iter(others.map(|(_, node)| call.ask(&node.info, "/admin/overview"))))
            .await;
    let theirs =
        answers.into_iter().flatten().flat_map(serde_json::from_value::<Vec<Rate>>).flatten();
    let mut sums = BTreeMap::new();
    own.chain(theirs)
        .for_each(|rate| *sums.entry(rate.topic).or_default() += rate.records_per_second);
    let mut rates = Vec::from_iter(
        sums.into_iter().map(|(topic, records_per_second)| Rate { topic, records_per_second }),
    );
    rates.sort_by(|one, other| other.records_per_second.total_cmp(&one.records_per_second));
    rates.truncate(TOP);

    let mut sizes = call.engine.operator().largest_streams(TOP * 10).await?;
    sizes.retain(|(name, _)| call.caller.may(Op::Head, Some(name.as_str())));
    let sizes = sizes
        .iter()
        .take(TOP)
        .map(|(name, size_bytes)| json!({ "topic": name, "storedBytes": size_bytes }));
    let now = call.engine.now();
    ok(&json!({
        "computedAtMs": now,
        "topicsBySize": Vec::from_iter(sizes),
        "topicsByWriteRate": rates,
        "writeRateSinceMs": now - Vitals::RATE_WINDOW,
    }))
}
