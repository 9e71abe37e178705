//! `pico groups`: consumer groups, whether their members speak Kafka or HTTP.

use anyhow::{Result, ensure};
use pico_record::Timestamp;
use serde_json::{Value, json};

use super::Connection;
use super::api::{Api, encoded, words};
use crate::globals::Globals;
use crate::output::{notice, printable};

const SUMMARY: &str =
    "group:groupId state members protocol:protocolName coordinator:coordinatorNodeId";

#[derive(clap::Args)]
pub(crate) struct GroupArgs {
    #[command(flatten)]
    connection: Connection,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the groups; this is the default
    #[command(alias = "ls")]
    List {
        /// Only those whose ids begin so
        #[arg(long, default_value = "")]
        prefix: String,
    },
    /// Show a group's members, and how far behind it is in each partition
    Describe { group: String },
    /// Move a group's offsets; it must have no members
    Reset {
        group: String,
        /// earliest, latest, an offset, or a time such as 2030-01-01T00:00:00Z
        #[arg(long, value_name = "WHERE", value_parser = target)]
        to: Value,
        /// A stream or a Kafka topic [default: each in which the group has an offset]
        #[arg(long, alias = "topic", value_name = "STREAM")]
        stream: Vec<String>,
        /// Only these partitions
        #[arg(long, value_name = "N", value_delimiter = ',', requires = "stream")]
        partition: Vec<u32>,
    },
    /// Delete a group that has no members, with its offsets
    Delete {
        group: String,
        /// Delete only its offsets in this stream or Kafka topic
        #[arg(long, alias = "topic", value_name = "STREAM", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        stream: Option<String>,
    },
}

fn target(text: &str) -> Result<Value, &'static str> {
    let text = text.trim();
    match (text.to_lowercase().as_str(), text.parse::<u64>(), Timestamp::parse(text)) {
        (end @ ("earliest" | "latest"), ..) => Ok(end.into()),
        (_, Ok(offset), _) => Ok(json!({ "offset": offset })),
        (.., Some(time)) if !text.starts_with('-') => Ok(json!({ "timestamp": time })),
        _ => Err("expected earliest, latest, an offset, or a time such as 2030-01-01T00:00:00Z"),
    }
}

fn path(group: &str) -> String {
    format!("/admin/groups/{}", encoded(group))
}

pub(crate) async fn groups(globals: &Globals, args: GroupArgs) -> Result<()> {
    let api = &args.connection.api(globals)?;
    match args.command.unwrap_or(Command::List { prefix: String::new() }) {
        Command::List { prefix } => {
            let list = format!("/admin/groups?lag=true&prefix={}&", encoded(&prefix));
            let mut groups = api.get_all(&list).await?;
            let lines = groups.iter_mut().map(|group| summary(group, SUMMARY)).collect();
            api.note_hidden(&["describe_group"], &prefix, "group").await;
            api.print(&json!({ "items": groups }), lines)
        }
        Command::Describe { group } => describe(api, &path(&group)).await,
        Command::Reset { group, to, stream, partition } => {
            reset(api, &path(&group), &to, stream, &partition).await
        }
        Command::Delete { group, stream } => {
            let only = stream.map(|stream| format!("/offsets?topic={}", encoded(&stream)));
            api.delete(&(path(&group) + &only.unwrap_or_default())).await?;
            notice!("deleted=true");
            Ok(())
        }
    }
}

/// A group's line, which ends with its lag and what that leaves out. In `group`, `lag` becomes a number.
fn summary(group: &mut Value, fields: &str) -> String {
    let mut lag = group["lag"].take();
    group["lag"] = lag["records"].take();
    group["lagOmits"] = lag["omits"].take();
    group["uncommittedPartitions"] = lag["uncommittedPartitions"].take();
    let omission = |word: &Value| match word.as_str() {
        Some("hidden") => " (without streams that this token may not read)",
        Some("recent") => " (in part as of the last checkpoint)",
        _ => " (without some streams: it has too many partitions)",
    };
    let omissions = group["lagOmits"].as_array().into_iter().flatten().map(omission);
    words(group, &format!("{fields} lag")) + &String::from_iter(omissions)
}

async fn describe(api: &Api, path: &str) -> Result<()> {
    let mut group = api.get(&format!("{path}?lag=true")).await?;
    let members = api.get_all(&format!("{path}/members?")).await?;
    let mut offsets = api.get_all(&format!("{path}/offsets?uncommitted=true&")).await?;
    offsets.sort_by(|one, other| one["topic"].as_str().cmp(&other["topic"].as_str()));
    // An older node gives no total, and any node stops counting at a bound. All the partitions are at hand here.
    let lags = offsets.iter().filter_map(|offset| offset["lag"].as_u64());
    group["lag"]["records"] = lags.reduce(|sum, lag| sum + lag).into();
    let uncommitted = offsets.iter().filter(|offset| offset["committedOffset"].is_null());
    group["lag"]["uncommittedPartitions"] = uncommitted.count().into();
    if let Some(omits) = group["lag"]["omits"].as_array_mut() {
        omits.retain(|word| word != "excess");
    }
    let offset_line = |offset: &Value| {
        words(offset, "stream:topic partition committed:committedOffset next:nextOffset lag")
            + if offset["committedOffset"].is_null() { " (no commit)" } else { "" }
            + if offset["current"] == true { "" } else { " (as of the last checkpoint)" }
    };
    let lines = [summary(&mut group, &format!("{SUMMARY} generation"))].into_iter();
    let lines = lines
        .chain(members.iter().map(member_line))
        .chain(offsets.iter().map(offset_line))
        .collect();
    api.print(&json!({ "group": group, "members": members, "offsets": offsets }), lines)
}

fn member_line(member: &Value) -> String {
    let share = |share: &Value| {
        format!("{}{}", printable(share["topic"].as_str().unwrap_or_default()), share["partitions"])
    };
    let shares: Vec<_> = member["assignment"].as_array().into_iter().flatten().map(share).collect();
    let shares = if shares.is_empty() { "-".to_owned() } else { shares.join(",") };
    let hidden = match member["hiddenStreams"].as_u64() {
        Some(count @ 1..) => format!(" (and {count} that this token may not see)"),
        _ => String::new(),
    };
    format!(
        "{} assignment={shares}{hidden}",
        words(member, "member:memberId client:clientId host:clientHost")
    )
}

async fn reset(
    api: &Api,
    path: &str,
    to: &Value,
    mut streams: Vec<String>,
    partitions: &[u32],
) -> Result<()> {
    if streams.is_empty() {
        let offsets = api.get_all(&format!("{path}/offsets?")).await?;
        streams = offsets
            .iter()
            .filter_map(|offset| offset["topic"].as_str())
            .map(str::to_owned)
            .collect();
        streams.dedup();
        api.note_hidden(&["read"], "", "stream").await;
        ensure!(
            !streams.is_empty(),
            "no offsets of the group were found; name a stream with --stream"
        );
    }
    for stream in streams {
        let partitions = Some(partitions).filter(|partitions| !partitions.is_empty());
        let body = json!({ "topic": stream, "partitions": partitions, "to": to });
        let reply = api.post(&format!("{path}/offsets/reset"), body).await?;
        let line =
            |moved| format!("stream={} {}", printable(&stream), words(moved, "partition offset"));
        api.print(
            &reply,
            reply["partitions"].as_array().into_iter().flatten().map(line).collect(),
        )?;
    }
    Ok(())
}
