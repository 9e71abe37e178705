//! A subscription's definition as its creator writes it, and the checks on it.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use pico_cluster::{Delivery, Pattern, Subscription};
use pico_engine::Engine;
use pico_record::StreamName;
use serde::Deserialize;
use serde_json::json;

use crate::Guard;
use crate::error::{Result, invalid};

const LEASE_MS: RangeInclusive<u64> = 1000..=600_000;
const LEASE_DEFAULT_MS: u64 = 30_000;
const LABEL_MAX_BYTES: usize = 255;
const DESCRIPTION_MAX_BYTES: usize = 1024;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    #[serde(rename = "type")]
    kind: Kind,
    pattern: Option<String>,
    streams: Option<Vec<String>>,
    webhook: Option<Webhook>,
    wake_stream: Option<String>,
    lease_ttl_ms: Option<u64>,
    description: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    Webhook,
    PullWake,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Webhook {
    url: String,
}

impl Definition {
    /// The subscription that this defines under `root`, which its creator has reached at `root_url`.
    pub fn build(
        self,
        engine: &Engine,
        guard: Guard,
        (root, root_url): (&str, &str),
        id: &str,
    ) -> Result<Subscription> {
        check_label("a subscription's id", id)?;
        let pattern = self.pattern.as_deref().map(Pattern::new).transpose().map_err(invalid)?;
        let streams = paths(root, &self.streams.unwrap_or_default())?;
        let lease_ms = self.lease_ttl_ms.unwrap_or(LEASE_DEFAULT_MS);
        if id.contains('/') {
            return Err(invalid("a subscription's id has no slash"));
        } else if pattern.is_none() && streams.is_empty() {
            return Err(invalid("a subscription needs a pattern, or streams, or both"));
        } else if !LEASE_MS.contains(&lease_ms) {
            return Err(invalid("lease_ttl_ms is 1000 to 600000"));
        } else if self.description.as_ref().is_some_and(|text| text.len() > DESCRIPTION_MAX_BYTES) {
            return Err(invalid(format!(
                "a description has at most {DESCRIPTION_MAX_BYTES} bytes"
            )));
        }
        let (target, delivery) = match (self.kind, self.webhook, self.wake_stream) {
            (Kind::Webhook, Some(Webhook { url }), None) => {
                let url = String::from(guard.check_url(&url)?);
                (json!({ "url": url }), Delivery::Webhook { url, root_url: root_url.to_owned() })
            }
            (Kind::PullWake, None, path) => {
                let wake_stream = path.map(|path| stream_at(root, &path)).transpose()?;
                (json!(wake_stream), Delivery::Pull { wake_stream })
            }
            (Kind::Webhook, ..) => {
                return Err(invalid(
                    "the type webhook needs webhook.url, and takes no wake_stream",
                ));
            }
            (Kind::PullWake, ..) => return Err(invalid("the type pull-wake takes no webhook")),
        };
        let normal = json!([pattern, streams, target, lease_ms, self.description]).to_string();
        Ok(Subscription {
            number: engine.coordinator().mint(),
            root: root.to_owned(),
            id: id.to_owned(),
            pattern,
            streams,
            delivery,
            lease_ms,
            description: self.description,
            fingerprint: BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, normal.as_bytes())),
            created: engine.now(),
            owner: None,
        })
    }
}

pub(crate) fn check_label(what: &str, text: &str) -> Result<()> {
    if text.is_empty() || text.len() > LABEL_MAX_BYTES || text.contains(char::is_control) {
        return Err(invalid(format!(
            "{what} has 1 to {LABEL_MAX_BYTES} bytes, and no control characters"
        )));
    }
    Ok(())
}

/// The stream at a path below `root`. The path's first slash may be left out.
pub(crate) fn stream_at(root: &str, path: &str) -> Result<StreamName> {
    let path = path.strip_prefix('/').unwrap_or(path);
    let name = StreamName::new(&format!("{root}/{path}"));
    match name.map_err(|error| invalid(format!("{path:?} is no stream's path: {error}")))? {
        name if Subscription::can_cover(path) => Ok(name),
        _ => Err(invalid(format!("{path:?} is the path of a route, not of a stream"))),
    }
}

/// Paths below `root`, as a subscription keeps them.
pub(crate) fn paths(root: &str, given: &[String]) -> Result<BTreeSet<String>> {
    let normal = |path: &String| Ok(stream_at(root, path)?.as_str()[root.len() + 1..].to_owned());
    given.iter().map(normal).collect()
}
