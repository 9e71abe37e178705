//! ApiVersions: what a client may ask.

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::VersionRange;

use super::{SERVED, produce};
use crate::broker::Call;
use crate::error::Fatal;
use crate::wire;

fn all() -> impl Iterator<Item = (ApiKey, VersionRange)> {
    [(ApiKey::Produce, produce::VERSIONS)].into_iter().chain(SERVED.iter().copied())
}

pub(crate) fn served(key: i16, version: i16) -> Option<ApiKey> {
    let (key, versions) = all().find(|(served, _)| *served as i16 == key)?;
    (versions.min..=versions.max).contains(&version).then_some(key)
}

fn response() -> ApiVersionsResponse {
    let api = |(key, versions): (ApiKey, VersionRange)| {
        ApiVersion::default()
            .with_api_key(key as i16)
            .with_min_version(versions.min)
            .with_max_version(versions.max)
    };
    ApiVersionsResponse::default().with_api_keys(all().map(api).collect())
}

pub(super) async fn list(_: &Call<'_>, _: ApiVersionsRequest) -> ApiVersionsResponse {
    response()
}

/// A client that is newer than this server can still read version 0, and asks again.
pub(crate) fn too_new(correlation_id: i32) -> Result<Bytes, Fatal> {
    let response = response().with_error_code(Code::UnsupportedVersion.code());
    Ok(wire::encode_response(correlation_id, &response, 0)?)
}
