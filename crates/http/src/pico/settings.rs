//! `/_streams/{name}`: reads and changes the settings that can change.

use http::{Method, StatusCode};
use pico_record::StreamName;
use serde_json::json;

use crate::error::ApiError;
use crate::request::Call;
use crate::{Response, json_response, parse_json};

pub(crate) async fn settings(call: &Call<'_>, name: StreamName) -> Result<Response, ApiError> {
    let settings = match call.head.method {
        Method::GET | Method::HEAD => call.engine.stream(&name).await?.settings().clone(),
        Method::PATCH => {
            let change = parse_json(&call.body)?;
            call.engine.stream(&name).await?.alter(change).await?
        }
        _ => return Err(ApiError::method_not_allowed("GET and PATCH")),
    };
    let body = json!({
        "kafkaTopic": name.kafka_topic(),
        "partitions": settings.partitions,
        "retentionMs": settings.retention.age_ms,
        "retentionBytes": settings.retention.size_bytes,
    });
    Ok(json_response(StatusCode::OK, &body))
}
