//! Listing within a scope. Only the caller's own ranges are read, so neither a cursor nor the time
//! that a page takes says anything of the rest.

use pico_engine::{Engine, Error, Listed};
use pico_groups::{GroupError, Groups, ListedGroup};
use pico_token::{Matcher, Op};

use crate::Caller;

/// Items in order of name, and the name after which to go on, if there may be more.
pub type Page<T> = (Vec<T>, Option<String>);

impl Caller {
    /// The streams with this prefix on which it may do `op`. A page may be short, or even empty.
    pub async fn list_streams(
        &self,
        engine: &Engine,
        op: Op,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Page<Listed>, Error> {
        let fetch = |prefix: String, limit| async move {
            let page = engine.list(&prefix, after, limit).await?;
            Ok((page.streams, page.next.map(String::from)))
        };
        page_within(
            self.ranges(op, prefix),
            after,
            limit,
            |stream: &Listed| stream.name.as_str(),
            fetch,
        )
        .await
    }

    /// The groups with this prefix that it may describe.
    pub async fn list_groups(
        &self,
        groups: &Groups,
        engine: &Engine,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Page<ListedGroup>, GroupError> {
        let fetch = |prefix: String, limit| async move {
            let page = groups.list(engine.coordinator(), &prefix, after, limit).await?;
            Ok((page.groups, page.next.map(|id| id.to_string())))
        };
        let ranges = self.ranges(Op::DescribeGroup, prefix);
        page_within(ranges, after, limit, |group: &ListedGroup| group.id.as_str(), fetch).await
    }
}

/// Up to `limit` items of `ranges` whose names sort after `after`. `fetch` is given a prefix and a
/// limit, and returns the page of that prefix which begins after `after`.
async fn page_within<T, E, F>(
    ranges: Vec<Matcher>,
    after: &str,
    limit: usize,
    name_of: fn(&T) -> &str,
    fetch: impl Fn(String, usize) -> F,
) -> Result<Page<T>, E>
where
    F: Future<Output = Result<Page<T>, E>>,
{
    let mut items = Vec::new();
    for range in ranges {
        let text = range.text().to_owned();
        let is_prefix = matches!(range, Matcher::Prefix(_));
        if *text <= *after && !(is_prefix && range.matches(after)) {
            continue;
        } else if items.len() >= limit {
            let next = items.last().map(|last| name_of(last).to_owned());
            return Ok((items, next));
        }
        let (found, next) = fetch(text, if is_prefix { limit - items.len() } else { 1 }).await?;
        items.extend(found.into_iter().filter(|item| range.matches(name_of(item))));
        if is_prefix && next.is_some() {
            return Ok((items, next));
        }
    }
    Ok((items, None))
}
