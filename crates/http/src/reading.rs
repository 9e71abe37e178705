//! What the protocols share of a read that is answered once: cutting a page to size, waiting for
//! one, and saying how it may be cached.

use bytes::Bytes;
use futures_util::future::OptionFuture;
use http::StatusCode;
use http::header::{self, HeaderName, HeaderValue};
use pico_engine::{Error, Page, Position, Stream};
use pico_record::{Offset, Partition, StoredRecord};
use pico_serve::{ApiError, Body, Response, WithHeaders, printable};

use crate::request::Call;
use crate::vocabulary::{Given, Vocabulary};

pub(crate) const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
/// A request may raise the page size up to this, or to the node's chunk size if that is larger.
const PAGE_MAX_BYTES: usize = 4 << 20;
/// Half of a block.
const SHARED_MIN_BYTES: usize = 64 << 10;
const CURSOR_INTERVAL_MS: i64 = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    CatchUp,
    LongPoll,
    Sse,
}

/// A read, in no protocol's words.
pub(crate) struct Read {
    pub(crate) stream: Stream,
    pub(crate) partition: Partition,
    pub(crate) position: Position,
    pub(crate) max_records: usize,
    pub(crate) max_bytes: usize,
    /// If it has this, it has no use for `position`.
    pub(crate) last: Option<Last>,
}

/// A read that begins with the newest records.
#[derive(Clone, Copy)]
pub(crate) struct Last {
    count: usize,
    before: Option<Given>,
    max_bytes: usize,
}

/// Where a reader stands after some records.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Progress {
    pub(crate) from: Offset,
    pub(crate) next: Offset,
    pub(crate) up_to_date: bool,
    /// Closed, and up to date.
    pub(crate) finished: bool,
}

impl Progress {
    pub(crate) fn of(page: &Page, next: Offset) -> Self {
        let up_to_date = next == page.tail().next;
        Self { from: page.from(), next, up_to_date, finished: up_to_date && page.tail().closed }
    }
}

/// The body of a page's only record, if that is large. It can be sent from where it lies, since it keeps little else alive.
pub(crate) fn lone_body(page: &Page) -> Option<(Progress, Bytes)> {
    let [batch] = page.batches() else { return None };
    let body = page.records().next().filter(|_| batch.count() == 1)?.ok()?.record.body?;
    (body.len() >= SHARED_MIN_BYTES.max(page.size_bytes() / 2))
        .then(|| (Progress::of(page, page.next()), batch.share(body)))
}

/// Lets go of a page, and leaves its room to the response that was made of it.
pub(crate) fn in_room_of(page: Page, mut response: Response) -> Response {
    let charge = page.into_charge();
    if charge.takes_room() {
        response.extensions_mut().insert(charge);
    }
    response
}

impl Call<'_> {
    /// Like [`open`](Self::open), with each page charged to this request's connection.
    pub(crate) async fn open_to_read(&self) -> Result<(Stream, Partition), ApiError> {
        let (stream, partition) = self.open().await?;
        Ok((stream.charging(Some(&self.accounts().responses)), partition))
    }

    pub(crate) fn mode(&self) -> Result<Mode, ApiError> {
        match self.query("live").as_deref() {
            None | Some("") => Ok(Mode::CatchUp),
            Some("long-poll") => Ok(Mode::LongPoll),
            Some("sse") => Ok(Mode::Sse),
            Some(_) => Err(ApiError::bad_request("live is long-poll or sse")),
        }
    }

    /// The page size that the request asks for, or else `usual`.
    pub(crate) fn page_bytes(&self, mode: Mode, usual: usize) -> Result<usize, ApiError> {
        let (wanted, max) =
            (self.query_number("bytes")?, self.context.options.chunk_bytes.max(PAGE_MAX_BYTES));
        Ok(match wanted.filter(|_| mode != Mode::Sse) {
            None => usual,
            Some(0) => max,
            Some(wanted) => max.min(wanted),
        })
    }

    /// What `last` and `before` ask for, unless the read is being resumed. `rivals` are the protocol's other parameters
    /// that say which records to read.
    pub(crate) fn last(
        &self,
        names: &Vocabulary,
        mode: Mode,
        rivals: &[&str],
    ) -> Result<Option<Last>, ApiError> {
        let before = self.query("before").filter(|text| !text.is_empty());
        let before = before.map(|text| (names.parse_offset)("before", &text)).transpose()?;
        let count = match self.query_number("last")? {
            None if before.is_some() => {
                return Err(ApiError::bad_request("before needs last, as in ?last=50&before=…"));
            }
            Some(count) if self.text(&LAST_EVENT_ID)?.is_none() => count,
            _ => return Ok(None),
        };
        if let Some(rival) = rivals.iter().find(|name| self.query(name).is_some()) {
            return Err(ApiError::bad_request(format!("give last or {rival}, not both")));
        } else if before.is_some() && mode != Mode::CatchUp {
            return Err(ApiError::bad_request(
                "a live read goes on from the end, so it takes no before",
            ));
        }
        let max_bytes =
            self.page_bytes(mode, self.context.options.chunk_bytes.max(PAGE_MAX_BYTES))?;
        Ok(Some(Last { count, before, max_bytes }))
    }

    /// A token that makes the URL of a reader's next poll one that no cache has seen, yet the same
    /// as that of other readers who are as far.
    pub(crate) fn cursor(&self) -> u64 {
        let interval = (self.engine.now().0 / CURSOR_INTERVAL_MS) as u64;
        match self.query("cursor").and_then(|cursor| cursor.parse::<u64>().ok()) {
            Some(cursor) if cursor >= interval => {
                cursor.saturating_add(1 + pico_runtime::entropy() % 60)
            }
            _ => interval,
        }
    }
}

impl Read {
    pub(crate) async fn first_page(&self, call: &Call<'_>) -> Result<Page, ApiError> {
        let Some(Last { count, before, max_bytes }) = self.last else {
            return Ok(self
                .stream
                .read(self.partition, self.position, self.engine_bytes())
                .await?);
        };
        let before =
            OptionFuture::from(before.map(|given| given.within(&call.engine, &self.stream)))
                .await
                .transpose()?;
        Ok(Box::pin(self.stream.last(self.partition, count, before, max_bytes)).await?)
    }

    /// The engine counts batch headers too, so a tiny limit would leave the page half empty.
    fn engine_bytes(&self) -> usize {
        self.max_bytes.max(16 << 10)
    }

    /// The `before` of the page that precedes one of the newest records, if there is anything before it.
    pub(crate) fn previous(&self, page: &Page) -> Option<Offset> {
        Some(page.from()).filter(|&from| self.last.is_some() && from > page.tail().start)
    }

    /// Reads a page. A long poll that finds none waits, until its time is up.
    pub(crate) async fn page(&self, call: &Call<'_>, mode: Mode) -> Result<Page, ApiError> {
        let page = self.first_page(call).await?;
        if mode != Mode::LongPoll || !page.is_empty() || page.tail().closed {
            return Ok(page);
        }
        let wait = tokio::time::timeout(
            call.context.options.long_poll_timeout,
            self.stream.wait(self.partition, page.next()),
        );
        let waited = call.context.stopping.run_until_cancelled(wait).await;
        waited
            .ok_or_else(|| Error::Unavailable("this node is stopping".to_owned()))?
            .unwrap_or(Ok(()))?;
        let position = if self.position == Position::Start && self.last.is_none() {
            Position::Start
        } else {
            Position::At(page.next())
        };
        Ok(self.stream.read(self.partition, position, self.engine_bytes()).await?)
    }

    /// Hands `put` the page's records, as far as the limits allow. The first always fits.
    pub(crate) fn take(
        &self,
        page: &Page,
        mut put: impl FnMut(StoredRecord<'_>),
    ) -> Result<Progress, ApiError> {
        let (mut size_bytes, max_bytes) =
            (0, self.last.map_or(self.max_bytes, |last| last.max_bytes));
        for (count, stored) in page.records().enumerate() {
            let stored = stored?;
            size_bytes += stored.record.payload_bytes();
            if count > 0 && (count >= self.max_records || size_bytes > max_bytes) {
                return Ok(Progress::of(page, stored.offset));
            }
            put(stored);
        }
        Ok(Progress::of(page, page.next()))
    }

    /// Adds an ETag and a cache policy, and answers 304 to a client that has this page.
    pub(crate) fn cacheable(
        &self,
        call: &Call<'_>,
        response: Response,
        progress: Progress,
        format: &str,
    ) -> Response {
        // An old page would show a record that was cleaned away, to a reader who may then miss its tombstone.
        if self.stream.settings().configs.is_compacted() {
            return response.with(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        }
        // Only a page at a fixed offset that nothing can add to is the same tomorrow.
        let is_lasting = match self.position {
            Position::End => return response,
            Position::At(_) => progress.finished || !progress.up_to_date,
            _ => false,
        };
        let policy = HeaderValue::from_static(match (is_lasting, call.caller.token().is_some()) {
            (true, false) => "public, max-age=60, stale-while-revalidate=300",
            (true, true) => "private, max-age=60, stale-while-revalidate=300",
            (false, false) => "no-cache",
            (false, true) => "private, no-cache",
        });
        let (id, Progress { from, next, .. }) = (self.stream.id(), progress);
        let state = if progress.finished {
            ":c"
        } else if progress.up_to_date {
            ":u"
        } else {
            ""
        };
        let tag = format!("\"{id}:{}:{format}:{from}:{next}{state}\"", self.partition);
        let known = call.text(&header::IF_NONE_MATCH).ok().flatten().unwrap_or_default();
        let unchanged = known.split(',').any(|known| known.trim().trim_start_matches("W/") == tag);
        let mut response =
            response.with(header::ETAG, printable(tag)).with(header::CACHE_CONTROL, policy);
        if unchanged {
            (*response.status_mut(), *response.body_mut()) =
                (StatusCode::NOT_MODIFIED, Body::default());
        }
        response
    }
}
