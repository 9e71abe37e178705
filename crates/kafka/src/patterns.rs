//! Which topics a subscription's regular expression matches. A scan reads only the names that begin as the pattern
//! does, a page at a time, and its result serves all members that have the same token.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use pico_auth::{Caller, Op};
use pico_engine::Engine;
use pico_groups::Streams;
use pico_record::StreamId;
use pico_runtime::Memory;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use regex_automata::meta::Regex;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::literal::Extractor;
use regex_syntax::hir::{Hir, Look};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::error::Failure;

const PATTERN_MAX_BYTES: usize = 16 << 10;
const CACHE_BYTES: usize = 128 << 20;
const ENTRY_BYTES: u64 = 32 << 10;
const STREAM_BYTES: u64 = 32;
const PAGE_STREAMS: usize = 2000;
/// A result is used for this long, or for so many times as long as its scan took.
const FRESH_MIN: Duration = Duration::from_secs(2);
const FRESH_PER_SCAN: u32 = 10;

/// A token's id and when it was issued, and a pattern.
type Key = (Option<(String, i64)>, String);
/// The last result, and until when it is used. Whoever renews it holds the lock.
type Slot = Arc<Mutex<Option<(Streams, Instant)>>>;

/// Each slot comes with the number of its streams.
pub(crate) struct Patterns(Cache<Key, (Slot, usize), BySize>);

#[derive(Clone)]
struct BySize {
    max_bytes: u64,
}

impl Weighter<Key, (Slot, usize)> for BySize {
    /// Even the largest result is kept, since it is the one that costs most to find again.
    fn weight(&self, _: &Key, (_, streams): &(Slot, usize)) -> u64 {
        (ENTRY_BYTES + *streams as u64 * STREAM_BYTES).min(self.max_bytes)
    }
}

impl Patterns {
    pub(crate) fn new(memory: Memory) -> Self {
        let cache_bytes = memory.scale(CACHE_BYTES) as u64;
        // So few are expected that it has one shard, with all of the room.
        Self(Cache::with_weighter(16, cache_bytes, BySize { max_bytes: cache_bytes / 2 }))
    }

    /// The streams whose whole topic name matches, and which the caller may read.
    pub(crate) async fn matching(
        &self,
        engine: &Engine,
        caller: &Caller,
        pattern: &str,
    ) -> Result<Streams, Failure> {
        check_size(pattern)?;
        let key =
            (caller.token().map(|token| (token.id.clone(), token.created.0)), pattern.to_owned());
        let (slot, _) =
            self.0.get_or_insert_with(&key, || Ok::<_, Failure>((Slot::default(), 0)))?;
        let mut last = slot.lock().await;
        if let Some((streams, _)) = last.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(streams.clone());
        }
        let (began, streams) = (Instant::now(), Arc::new(scan(engine, caller, pattern).await?));
        let until = Instant::now() + FRESH_MIN.max(began.elapsed() * FRESH_PER_SCAN);
        self.0.insert(key, (slot.clone(), streams.len()));
        Ok(last.insert((streams, until)).0.clone())
    }
}

fn invalid(reason: impl std::fmt::Display) -> Failure {
    Failure::new(Code::InvalidRegularExpression, format!("the pattern is invalid: {reason}"))
}

fn check_size(pattern: &str) -> Result<(), Failure> {
    if pattern.len() > PATTERN_MAX_BYTES { Err(invalid("it is over 16 KiB")) } else { Ok(()) }
}

/// Kafka's names are ASCII.
fn parse(pattern: &str) -> Result<Hir, Failure> {
    ParserBuilder::new().unicode(false).utf8(false).build().parse(pattern).map_err(invalid)
}

/// What matches a name if the pattern matches all of it.
pub(crate) fn whole_match(pattern: &str) -> Result<Regex, Failure> {
    check_size(pattern)?;
    let whole = Hir::concat(vec![Hir::look(Look::Start), parse(pattern)?, Hir::look(Look::End)]);
    Regex::builder().build_from_hir(&whole).map_err(invalid)
}

async fn scan(
    engine: &Engine,
    caller: &Caller,
    pattern: &str,
) -> Result<BTreeMap<StreamId, u32>, Failure> {
    let beginnings = Extractor::new().extract(&parse(pattern)?);
    let beginning = beginnings.longest_common_prefix().unwrap_or_default().iter().take(249);
    let beginning = beginning
        .take_while(|byte| byte.is_ascii_graphic())
        .map(|&byte| if byte == b'.' { '/' } else { byte.into() });
    let prefix = String::from_iter(['/'].into_iter().chain(beginning));
    let regex = whole_match(pattern)?;
    let (mut found, mut after) = (BTreeMap::new(), Some(String::new()));
    while let Some(from) = &after {
        let (page, next) =
            caller.list_streams(engine, Op::Read, &prefix, from, PAGE_STREAMS).await?;
        let matches = page
            .iter()
            .filter(|stream| stream.name.kafka_topic().is_some_and(|topic| regex.is_match(&topic)));
        found.extend(matches.map(|stream| (stream.id, stream.settings.partitions)));
        after = next;
    }
    Ok(found)
}
