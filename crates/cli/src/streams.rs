//! The commands that manage streams.

use anyhow::Result;
use pico_client::{
    Client, ContentType, CreateOptions, Expiry, ForkOptions, Info, Offset, Retention, Settings,
    SettingsChange, Stream, StreamName, Timestamp,
};
use serde_json::{Map, Value};

use crate::output::{notice, or_dash, printable, say};
use crate::target::{Named, Target, info, parse_name};
use crate::{attributes, delete, head, list};

/// The flags of `alter` that change settings, which a node does not change together with attributes.
const SETTINGS: [&str; 4] = ["partitions", "retention_ms", "retention_bytes", "configs"];

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create a stream, unless it exists with the same settings
    Create {
        #[command(flatten)]
        named: Named,
        /// On application/json and *+json streams, every record must be JSON
        #[arg(long, value_name = "TYPE", default_value = "application/octet-stream", value_parser = ContentType::new)]
        content_type: ContentType,
        #[arg(long, value_name = "N", default_value_t = 1)]
        partitions: u32,
        #[command(flatten)]
        lifetime: Lifetime,
        /// Keep only the last record of each key; every record then needs a key
        #[arg(long)]
        compact: bool,
        /// Create it closed
        #[arg(long)]
        closed: bool,
        /// A JSON object, such as '{"title":"Trip"}'; a stream that exists keeps its own
        #[arg(long, value_name = "JSON", value_parser = attributes::object)]
        attributes: Option<Map<String, Value>>,
    },
    /// Create a stream that begins with another's records, and shares their bytes
    Fork {
        /// The stream to fork
        #[arg(value_parser = parse_name)]
        source: StreamName,
        #[command(flatten)]
        named: Named,
        /// Take the records before this position [default: all]
        #[arg(long, value_name = "N")]
        at: Option<u64>,
        /// And this many more bytes of the next record, or records on a JSON stream
        #[arg(long, value_name = "N", requires = "at")]
        sub_offset: Option<u64>,
        #[command(flatten)]
        lifetime: Lifetime,
        /// A JSON object; a fork inherits none of its source's
        #[arg(long, value_name = "JSON", value_parser = attributes::object)]
        attributes: Option<Map<String, Value>>,
    },
    /// Print where a stream starts and ends, and its attributes
    Head(head::Args),
    /// Print a stream's settings
    Describe {
        #[command(flatten)]
        named: Named,
        /// Print the Kafka topic configs that were set on it, instead
        #[arg(long)]
        configs: bool,
    },
    /// Add partitions, or change retention, configs or attributes
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Alter {
        #[command(flatten)]
        named: Named,
        /// The new, larger number of partitions
        #[arg(long, value_name = "N", group = "change")]
        partitions: Option<u32>,
        /// Keep records for this long, or `none`
        #[arg(long, value_name = "MS", value_parser = limit, group = "change")]
        retention_ms: Option<Limit>,
        /// Keep this much of each partition, or `none`
        #[arg(long, value_name = "BYTES", value_parser = limit, group = "change")]
        retention_bytes: Option<Limit>,
        /// Set one of Kafka's topic configs, such as cleanup.policy=compact; NAME alone puts it back to its default
        #[arg(long = "config", value_name = "NAME[=VALUE]", group = "change")]
        configs: Vec<String>,
        /// Merge this JSON object into the attributes; a null value removes its key, and `null` removes all
        #[arg(long, value_name = "JSON", value_parser = attributes::patch, group = "change", conflicts_with_all = SETTINGS)]
        attributes: Option<Value>,
        /// Only if the attributes still have this version, which `pico head` prints
        #[arg(long, value_name = "VERSION", requires = "attributes", conflicts_with_all = SETTINGS)]
        if_version: Option<String>,
    },
    /// List streams
    Ls(list::Args),
    /// Discard the records before a position
    Trim {
        #[command(flatten)]
        target: Target,
        /// The first position to keep; one past the end discards every record
        #[arg(long, value_name = "N")]
        seq: u64,
    },
    /// Close a stream for good; it stays readable
    Close(Named),
    /// Delete a stream and its records, or all the streams under a prefix
    Delete(delete::Args),
}

#[derive(clap::Args)]
pub(crate) struct Lifetime {
    /// Delete the stream after this long with no read or append
    #[arg(long, value_name = "SECONDS", conflicts_with = "expires_at")]
    ttl: Option<u64>,
    /// Delete the stream at this time, such as 2030-01-01T00:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time)]
    expires_at: Option<Timestamp>,
    /// Keep records for this long
    #[arg(long, value_name = "MS")]
    retention_ms: Option<u64>,
    /// Keep this much of each partition
    #[arg(long, value_name = "BYTES")]
    retention_bytes: Option<u64>,
}

#[derive(Clone, Copy)]
pub(crate) struct Limit(Option<u64>);

fn limit(text: &str) -> Result<Limit, String> {
    match text.eq_ignore_ascii_case("none") {
        true => Ok(Limit(None)),
        false => text
            .parse()
            .map(|limit| Limit(Some(limit)))
            .map_err(|_| "expected a number or `none`".to_owned()),
    }
}

pub(crate) fn time(text: &str) -> Result<Timestamp, String> {
    Timestamp::parse(text.trim())
        .ok_or_else(|| "expected a time with its zone, such as 2030-01-01T00:00:00Z".to_owned())
}

impl Lifetime {
    fn limits(&self) -> Result<(Expiry, Retention)> {
        let retention = Retention { age_ms: self.retention_ms, size_bytes: self.retention_bytes };
        Ok((Expiry::new(self.ttl, self.expires_at)?, retention))
    }
}

pub(crate) async fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Create {
            named,
            content_type,
            partitions,
            lifetime,
            compact,
            closed,
            attributes,
        } => {
            let mut options = CreateOptions::from(Settings::of_type(content_type));
            (options.settings.partitions, options.closed) = (partitions, closed);
            (options.settings.expiry, options.settings.retention) = lifetime.limits()?;
            options.settings.set_compacted(compact);
            options.attributes = attributes.unwrap_or_default();
            report_created(client.stream(named.name.clone()).create(options).await?, &named.name);
        }
        Command::Fork { source, named, at, sub_offset, lifetime, attributes } => {
            let mut options = ForkOptions::default();
            (options.offset, options.sub_offset) = (at.map(Offset), sub_offset.unwrap_or(0));
            (options.expiry, options.retention) = lifetime.limits()?;
            options.attributes = attributes.unwrap_or_default();
            report_created(
                client.stream(named.name.clone()).fork_from(&source, &options).await?,
                &named.name,
            );
        }
        Command::Head(args) => head::run(client, args).await?,
        Command::Describe { named, configs: true } => {
            for (name, value) in client.stream(named.name).configs().await? {
                say!("{}", printable(&format!("{name}={value}")))?;
            }
        }
        Command::Describe { named, configs: false } => {
            let stream = client.stream(named.name);
            let Info { settings, closed, .. } = info(&stream).await?;
            say!("content_type={}\nclosed={closed}", settings.content_type)?;
            say!("ttl={}", or_dash(settings.expiry.ttl_sec()))?;
            say!("expires_at={}", or_dash(settings.expiry.at().map(Timestamp::to_rfc3339)))?;
            print_changeable(&stream, &settings)?;
        }
        Command::Alter { named, attributes: Some(patch), if_version, .. } => {
            let (stream, if_version) =
                (client.stream(named.name), if_version.as_deref().map(str::trim));
            attributes::print(&stream.merge_attributes(&patch, if_version).await?)?;
        }
        Command::Alter { named, partitions, retention_ms, retention_bytes, configs, .. } => {
            let (stream, mut change) = (client.stream(named.name), SettingsChange::default());
            change.partitions = partitions;
            (change.retention_ms, change.retention_bytes) =
                (retention_ms.map(|it| it.0), retention_bytes.map(|it| it.0));
            for config in &configs {
                let (name, value) = config
                    .split_once('=')
                    .map_or((config.as_str(), None), |(name, value)| (name, Some(value)));
                change.configs.set(name, value)?;
            }
            stream.alter(&change).await?;
            print_changeable(&stream, &info(&stream).await?.settings)?;
        }
        Command::Ls(args) => list::run(client, args).await?,
        Command::Trim { target, seq } => {
            let start = target.stream(client).trim(Offset(seq)).await?;
            notice!("trimmed start={start}");
            if start < Offset(seq) {
                notice!("note: {seq} is past the end, so no record is left");
            }
        }
        Command::Close(named) => {
            notice!("closed next={}", client.stream(named.name).close().await?)
        }
        Command::Delete(args) => delete::run(client, args).await?,
    }
    Ok(())
}

fn report_created(is_new: bool, name: &StreamName) {
    notice!("created={is_new}");
    if name.as_str().ends_with(char::is_whitespace) {
        notice!("note: this name ends with a space, which is part of it");
    } else if name.as_str().ends_with('/') {
        notice!("note: this name ends with a slash, and is a stream, not a folder");
    }
    if name.kafka_topic().is_none() {
        notice!(
            "note: this name is HTTP-only; a Kafka topic's has up to 249 letters, digits, `_`, `-` and `/`"
        );
    }
}

fn print_changeable(stream: &Stream, settings: &Settings) -> Result<()> {
    say!("partitions={}", settings.partitions)?;
    say!("retention.ms={}", or_dash(settings.retention.age_ms))?;
    say!("retention.bytes={}", or_dash(settings.retention.size_bytes))?;
    say!("kafka_topic={}", or_dash(stream.name().kafka_topic()))?;
    if settings.configs.is_compacted() {
        say!("compact=true")?;
    }
    Ok(())
}
