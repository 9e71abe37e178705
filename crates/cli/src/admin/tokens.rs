//! `pico admin tokens`.

use std::num::NonZeroU64;
use std::time::Duration;

use anyhow::{Context, Result};
use pico_record::Timestamp;
use pico_runtime::Clock;
use pico_token::{Audience, Kind, Matcher, Op, Scope, Token};
use serde_json::{Value, json};

use super::api::{Api, encoded, words};
use crate::auth::lifetime;
use crate::output::{notice, or_dash, printable, say};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the tokens
    #[command(alias = "ls")]
    List {
        /// Only those whose ids begin so
        #[arg(long, default_value = "")]
        prefix: String,
    },
    /// Make a token, and print it; it cannot be shown again
    Issue {
        id: String,
        #[command(flatten)]
        parts: Box<Parts>,
        /// The whole scope, instead of the other flags
        #[arg(long, value_name = "JSON", conflicts_with = "Parts")]
        scope: Option<String>,
    },
    /// End a token, and all that it has signed
    Revoke { id: String },
    /// Make a token for --auth-bootstrap-token; it needs no node
    Generate {
        #[arg(default_value = "root")]
        id: String,
    },
}

/// A scope, by its parts. Most can be repeated.
#[derive(clap::Args)]
pub(super) struct Parts {
    /// A stream that it covers
    #[arg(long, value_name = "STREAM", value_parser = path)]
    stream: Vec<String>,
    /// Streams whose names begin so; end it with / to leave out their namesakes
    #[arg(long, value_name = "PREFIX", value_parser = path)]
    stream_prefix: Vec<String>,
    /// A consumer group that it covers
    #[arg(long, value_name = "ID")]
    group: Vec<String>,
    /// Groups whose ids begin so
    #[arg(long, value_name = "PREFIX")]
    group_prefix: Vec<String>,
    /// A transactional id that it may use
    #[arg(long, value_name = "ID")]
    transaction: Vec<String>,
    /// Transactional ids that begin so
    #[arg(long, value_name = "PREFIX")]
    transaction_prefix: Vec<String>,
    /// A token that it covers
    #[arg(long, value_name = "ID")]
    token_id: Vec<String>,
    /// Tokens whose ids begin so
    #[arg(long, value_name = "PREFIX")]
    token_prefix: Vec<String>,
    /// stream, group, tokens or admin, and read, write or rw: stream:rw
    #[arg(long, value_name = "CATEGORY:ACCESS", value_delimiter = ',', value_parser = grant)]
    grant: Vec<(Kind, &'static [&'static str])>,
    /// A single operation, such as append
    #[arg(long, value_delimiter = ',')]
    op: Vec<Op>,
    /// Where it works: pico, durable_streams, kafka or admin
    #[arg(long, value_delimiter = ',', required_unless_present = "scope")]
    audience: Vec<Audience>,
    /// Its holder's names are relative to its prefix
    #[arg(long)]
    auto_prefix: bool,
    /// Such as 90s, 30m, 12h or 30d [default: never]
    #[arg(long, value_name = "TIME", value_parser = lifetime)]
    expires_in: Option<Duration>,
    /// Requests that it may make in a second, at each node [default: no limit]
    #[arg(long, value_name = "N", value_parser = rate)]
    requests_per_sec: Option<NonZeroU64>,
    /// Bytes that it may send and receive in a second, at each node [default: no limit]
    #[arg(long, value_name = "BYTES", value_parser = rate)]
    bytes_per_sec: Option<NonZeroU64>,
}

fn rate(text: &str) -> Result<NonZeroU64, &'static str> {
    text.trim().parse().map_err(|_| "expected a whole number above 0")
}

/// The API would take `a.b` for a Kafka topic, and other commands take it for a path.
fn path(text: &str) -> Result<String, String> {
    match text.contains('.') && !text.contains('/') {
        true => Err(format!(
            "write /{text} for that path, or /{} for that Kafka topic",
            text.replace('.', "/")
        )),
        false => Ok(text.to_owned()),
    }
}

fn grant(text: &str) -> Result<(Kind, &'static [&'static str]), String> {
    let (kind, access) = text.split_once(':').unwrap_or((text, ""));
    let flags: &[_] = match access.trim().to_lowercase().as_str() {
        "read" => &["read"],
        "write" => &["write"],
        "rw" => &["read", "write"],
        _ => return Err("expected a category and read, write or rw, as in stream:rw".to_owned()),
    };
    Ok((kind.parse().map_err(|error| format!("{error}"))?, flags))
}

impl Parts {
    fn scope(self) -> Value {
        let matchers = |exact: Vec<String>, prefixes: Vec<String>| {
            Vec::from_iter(
                exact
                    .into_iter()
                    .map(Matcher::Exact)
                    .chain(prefixes.into_iter().map(Matcher::Prefix)),
            )
        };
        let mut access = json!({});
        for (kind, flags) in self.grant {
            flags.iter().for_each(|flag| access[kind.to_string()][flag] = true.into());
        }
        let mut scope = json!({
            "streams": matchers(self.stream, self.stream_prefix),
            "groups": matchers(self.group, self.group_prefix),
            "tokens": matchers(self.token_id, self.token_prefix),
            "access": access,
            "ops": self.op,
            "audiences": self.audience,
            "autoPrefix": self.auto_prefix,
            "expiresAtMs": self.expires_in.map(|time| Clock::default().now() + time),
        });
        // An older node would refuse these fields.
        let transactions = matchers(self.transaction, self.transaction_prefix);
        if !transactions.is_empty() {
            scope["transactions"] = json!(transactions);
        }
        if self.requests_per_sec.or(self.bytes_per_sec).is_some() {
            scope["rates"] = json!({ "requestsPerSec": self.requests_per_sec, "bytesPerSec": self.bytes_per_sec });
        }
        scope
    }
}

pub(super) async fn run(api: impl FnOnce() -> Result<Api>, command: Command) -> Result<()> {
    match command {
        Command::Generate { id } => say!("{}", Token::generate(&id)?.reveal())?,
        Command::List { prefix } => {
            let api = api()?;
            let tokens =
                api.get_all(&format!("/admin/tokens?prefix={}&", encoded(&prefix))).await?;
            api.note_hidden(&["list_tokens"], &prefix, "token").await;
            api.print(&json!({ "items": tokens }), tokens.iter().map(line).collect())?;
        }
        Command::Issue { id, parts, scope } => {
            let scope = scope
                .map(|text| serde_json::from_str(&text))
                .transpose()
                .context("--scope is not JSON")?;
            let (api, body) =
                (api()?, json!({ "id": id, "scope": scope.unwrap_or_else(|| parts.scope()) }));
            let reply = api.post("/admin/tokens", body).await?;
            warn_of_idle_rights(&Scope::parse(reply["scope"].clone())?);
            api.print(&reply, vec![reply["token"].as_str().unwrap_or_default().to_owned()])?;
        }
        Command::Revoke { id } => {
            api()?.delete(&format!("/admin/tokens/{}", encoded(&id))).await?;
            notice!("revoked id={}", printable(&id));
        }
    }
    Ok(())
}

fn warn_of_idle_rights(scope: &Scope) {
    let kinds =
        [(Op::Head, "--stream"), (Op::DescribeGroup, "--group"), (Op::ListTokens, "--token-id")];
    for (op, flag) in
        kinds.into_iter().filter(|&(op, _)| scope.holds(op) && !scope.permits(op, None))
    {
        notice!(
            "note: its rights of the category {} apply to nothing without {flag} or a prefix",
            op.kind()
        );
    }
}

fn line(token: &Value) -> String {
    let scope = &token["scope"];
    let item =
        |item: &Value| match (item["exact"].as_str().or(item.as_str()), item["prefix"].as_str()) {
            (Some(text), _) => printable(text).into_owned(),
            (_, prefix) => format!("{}*", printable(prefix.unwrap_or_default())),
        };
    let items =
        |field: &str| Vec::from_iter(scope[field].as_array().into_iter().flatten().map(item));
    let bundle =
        |(kind, flags): (&String, &Value)| match (flags["read"] == true, flags["write"] == true) {
            (false, false) => None,
            (read, write) => Some(format!(
                "{kind}:{}",
                if !write {
                    "read"
                } else if read {
                    "rw"
                } else {
                    "write"
                }
            )),
        };
    let grants = scope["access"]
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(bundle)
        .chain(items("ops"))
        .collect();
    let list = |items: Vec<String>| or_dash((!items.is_empty()).then(|| items.join(",")));
    let [streams, groups, tokens, audiences] =
        ["streams", "groups", "tokens", "audiences"].map(items).map(list);
    let transactions = items("transactions");
    let transactions = if transactions.is_empty() {
        String::new()
    } else {
        format!(" transactions={}", list(transactions))
    };
    let rate = |(field, label)| Some(format!(" {label}={}", scope["rates"].get(field)?));
    let rates = [("requestsPerSec", "requests_per_sec"), ("bytesPerSec", "bytes_per_sec")];
    let rates = String::from_iter(rates.into_iter().filter_map(rate));
    format!(
        "{} streams={streams} groups={groups} tokens={tokens} grants={} audiences={audiences} expires={}{transactions}{rates}",
        words(token, "id"),
        list(grants),
        or_dash(scope["expiresAtMs"].as_i64().map(|time| Timestamp(time).to_rfc3339())),
    )
}
