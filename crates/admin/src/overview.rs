//! The cluster's largest and busiest streams.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use pico_auth::Op;
use pico_cluster::NodeInfo;
use pico_engine::Vitals;
use pico_record::{NodeEpoch, StreamName};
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
    let others = Vec::from_iter(
        call.cluster.nodes.iter().filter(|(epoch, _)| **epoch != call.engine.epoch()),
    );
    let asking = others.iter().map(|&(epoch, node)| rates_at(call, *epoch, &node.info));
    let largest = call.if_known(call.engine.operator().largest_streams(TOP * 10));
    let (answers, sizes) = tokio::join!(join_all(Vec::from_iter(asking)), largest);
    let silent = others.iter().zip(&answers).filter(|(_, answer)| answer.is_none());
    let silent = BTreeSet::from_iter(silent.map(|((_, node), _)| node.info.id));
    let theirs = answers.into_iter().flatten().flatten();
    let mut sums = BTreeMap::new();
    own.chain(theirs)
        .for_each(|rate| *sums.entry(rate.topic).or_default() += rate.records_per_second);
    let mut rates = Vec::from_iter(
        sums.into_iter().map(|(topic, records_per_second)| Rate { topic, records_per_second }),
    );
    rates.sort_by(|one, other| other.records_per_second.total_cmp(&one.records_per_second));
    rates.truncate(TOP);

    let sizes = sizes?.map(|sizes| {
        let visible =
            sizes.iter().filter(|(name, _)| call.caller.may(Op::Head, Some(name.as_str())));
        let item =
            |(name, bytes): &(StreamName, u64)| json!({ "topic": name, "storedBytes": bytes });
        Vec::from_iter(visible.take(TOP).map(item))
    });
    let now = call.engine.now();
    ok(&json!({
        "computedAtMs": now,
        "topicsBySize": sizes,
        "topicsByWriteRate": rates,
        "writeRateSinceMs": now - Vitals::RATE_WINDOW,
        "silentNodes": silent,
        "restricted": call.caller.check_all(Op::Head, "/").is_err(),
    }))
}

/// `None` if the node is fenced, or does not answer.
async fn rates_at(call: &Call<'_>, epoch: NodeEpoch, node: &NodeInfo) -> Option<Vec<Rate>> {
    if !call.cluster.is_live(epoch) {
        return None;
    }
    serde_json::from_value(call.ask(node, "/admin/overview").await.ok()?).ok()
}
