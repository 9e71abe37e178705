//! Topic and broker configs. Retention is real. Kafka's tuning is accepted and not kept, and what
//! would change the meaning of a topic is refused.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use pico_record::{Retention, Settings, SettingsChange};

use crate::broker::Call;
use crate::error::{Failure, status, text};
use crate::topics::each;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const SET_ON_TOPIC: i8 = 1;
const DEFAULT: i8 = 5;
const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;

/// Kafka's topic configs that have nothing to set here, by name or by prefix.
const TUNING: [&str; 20] = [
    "compression.",
    "delete.retention.ms",
    "file.delete.delay.ms",
    "flush.",
    "follower.replication.throttled.replicas",
    "index.interval.bytes",
    "leader.replication.throttled.replicas",
    "local.retention.",
    "max.compaction.lag.ms",
    "max.message.bytes",
    "message.downconversion.enable",
    "message.format.version",
    "message.timestamp.",
    "min.cleanable.dirty.ratio",
    "min.compaction.lag.ms",
    "min.insync.replicas",
    "preallocate",
    "remote.",
    "segment.",
    "unclean.leader.election.enable",
];

pub(super) struct Entry {
    pub(super) name: &'static str,
    pub(super) value: StrBytes,
    pub(super) source: i8,
}

fn fixed(name: &'static str, value: impl std::fmt::Display) -> Entry {
    Entry { name, value: text(value), source: DEFAULT }
}

pub(super) fn of_topic(call: &Call<'_>, settings: &Settings) -> Vec<Entry> {
    let limit = |name, limit: Option<u64>| match limit {
        Some(limit) => Entry { name, value: text(limit), source: SET_ON_TOPIC },
        None => fixed(name, -1),
    };
    vec![
        fixed("cleanup.policy", "delete"),
        fixed("compression.type", "producer"),
        fixed("max.message.bytes", call.broker.options.request_max_bytes),
        fixed("message.timestamp.type", "CreateTime"),
        fixed("min.insync.replicas", 1),
        limit("retention.bytes", settings.retention.size_bytes),
        limit("retention.ms", settings.retention.age_ms),
    ]
}

fn of_broker(call: &Call<'_>) -> Vec<Entry> {
    vec![
        fixed("auto.create.topics.enable", true),
        fixed("default.replication.factor", 1),
        fixed("delete.topic.enable", true),
        fixed("log.retention.bytes", -1),
        fixed("log.retention.ms", -1),
        fixed("message.max.bytes", call.broker.options.request_max_bytes),
        fixed("num.partitions", 1),
    ]
}

/// Applies one config. No value stands for the default.
pub(super) fn set(
    retention: &mut Retention,
    name: &str,
    value: Option<&str>,
) -> Result<(), Failure> {
    let invalid = |reason: String| Err(Failure::new(Code::InvalidConfig, reason));
    let value = value.map(str::trim);
    let is = |only: &str| value.is_none_or(|value| value.eq_ignore_ascii_case(only));
    let limit = match name {
        "retention.ms" => &mut retention.age_ms,
        "retention.bytes" => &mut retention.size_bytes,
        "cleanup.policy" if is("delete") => return Ok(()),
        "cleanup.policy" => {
            return invalid(
                "cleanup.policy can only be delete: this server does not compact by key".to_owned(),
            );
        }
        "message.timestamp.type" if !is("CreateTime") => {
            return invalid(format!(
                "{name} can only be CreateTime: batches are stored as they come"
            ));
        }
        _ if TUNING
            .iter()
            .any(|&known| name == known || (known.ends_with('.') && name.starts_with(known))) =>
        {
            return Ok(());
        }
        _ => return invalid(format!("there is no topic config {name}")),
    };
    *limit = match value.map_or(Ok(-1), str::parse::<i64>) {
        Ok(-1) => None,
        Ok(number @ 0..) => Some(number.max(1) as u64),
        _ => return invalid(format!("{name} is a whole number, or -1 for no limit")),
    };
    Ok(())
}

fn no_such_resource() -> Failure {
    Failure::new(Code::InvalidRequest, "only topics have configs that can be changed")
}

pub(super) async fn describe(
    call: &Call<'_>,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let answer = |asked: DescribeConfigsResource| async move {
        let find = async {
            match asked.resource_type {
                TOPIC => {
                    let stream =
                        call.engine.describe_one(&call.stream_name(&asked.resource_name)?).await?;
                    Ok(of_topic(call, &stream.settings))
                }
                BROKER => Ok(of_broker(call)),
                _ => Err(no_such_resource()),
            }
        };
        let entries = find.await.map_err(Failure::at_any_broker);
        let (code, message) = status(&entries);
        let keys = asked.configuration_keys.unwrap_or_default();
        let is_wanted = |entry: &Entry| keys.is_empty() || keys.iter().any(|key| key == entry.name);
        let configs = entries.into_iter().flatten().filter(is_wanted).map(|entry| {
            DescribeConfigsResourceResult::default()
                .with_name(entry.name.into())
                .with_value(Some(entry.value))
                .with_read_only(asked.resource_type == BROKER)
                .with_config_source(entry.source)
        });
        DescribeConfigsResult::default()
            .with_configs(configs.collect())
            .with_error_code(code)
            .with_error_message(message)
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name)
    };
    DescribeConfigsResponse::default()
        .with_results(each(request.resources.into_iter().map(answer).collect()).await)
}

/// Changes a topic's retention to what `edit` makes of it.
async fn change(
    call: &Call<'_>,
    (kind, name): (i8, &str),
    is_trial: bool,
    edit: impl FnOnce(&mut Retention) -> Result<(), Failure>,
) -> Result<(), Failure> {
    if kind != TOPIC {
        return Err(no_such_resource());
    }
    let stream = call.engine.describe_one(&call.stream_name(name)?).await?;
    let (before, mut after) = (stream.settings.retention, stream.settings.retention);
    edit(&mut after)?;
    let mut change = SettingsChange::default();
    change.retention_ms = Some(after.age_ms).filter(|limit| *limit != before.age_ms);
    change.retention_bytes = Some(after.size_bytes).filter(|limit| *limit != before.size_bytes);
    if after != before && !is_trial {
        call.engine.alter(&stream, change).await?;
    }
    Ok(())
}

/// What is not named goes back to its default.
pub(super) async fn replace(call: &Call<'_>, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let answer = |asked: alter_configs_request::AlterConfigsResource| async move {
        let edit = |retention: &mut Retention| {
            *retention = Retention::default();
            asked
                .configs
                .iter()
                .try_for_each(|config| set(retention, &config.name, config.value.as_deref()))
        };
        let changed =
            change(call, (asked.resource_type, &asked.resource_name), request.validate_only, edit);
        let (code, message) = status(&changed.await.map_err(Failure::at_any_broker));
        alter_configs_response::AlterConfigsResourceResponse::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name)
    };
    AlterConfigsResponse::default()
        .with_responses(each(request.resources.into_iter().map(answer).collect()).await)
}

pub(super) async fn alter(
    call: &Call<'_>,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let answer = |asked: incremental_alter_configs_request::AlterConfigsResource| async move {
        let edit = |retention: &mut Retention| {
            asked.configs.iter().try_for_each(|config| match config.config_operation {
                SET => set(retention, &config.name, config.value.as_deref()),
                DELETE => set(retention, &config.name, None),
                _ if config.name.starts_with("retention.") => {
                    Err(Failure::new(Code::InvalidConfig, format!("{} is not a list", config.name)))
                }
                // No list is kept, so all that matters is whether the new item is acceptable.
                operation => set(
                    retention,
                    &config.name,
                    config.value.as_deref().filter(|_| operation == APPEND),
                ),
            })
        };
        let changed =
            change(call, (asked.resource_type, &asked.resource_name), request.validate_only, edit);
        let (code, message) = status(&changed.await.map_err(Failure::at_any_broker));
        incremental_alter_configs_response::AlterConfigsResourceResponse::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name)
    };
    let responses = each(request.resources.into_iter().map(answer).collect()).await;
    IncrementalAlterConfigsResponse::default().with_responses(responses)
}
