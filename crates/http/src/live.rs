//! Server-sent events, for any protocol.
//!
//! A connection reads its next page only when the last has gone out, so a reader who stops reading
//! holds one page and slows no one. Readers at the tail share one encoding of each event.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt, stream};
use http::StatusCode;
use http::header::{self, HeaderName, HeaderValue};
use http::request::Parts;
use pico_engine::{Error, Page, Position, Stream};
use pico_record::{Offset, Partition};
use pico_serve::{ApiError, Body, Response, WithHeaders, empty, seldom};
use tokio::time::{Instant, Sleep, sleep_until};

use crate::context::Context;
use crate::reading::{LAST_EVENT_ID, Progress, Read};
use crate::request::Call;

pub(crate) const KEEP_ALIVE: &str = ":\n\n";
pub(crate) const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);

/// How a protocol writes events.
pub(crate) trait Events: Send + Sync + 'static {
    /// Tells this protocol's events from another's in the cache.
    const NAME: &'static str;

    /// The event for a page that has records. It depends on nothing but the stream and the page.
    fn data(
        &self,
        stream: &Stream,
        partition: Partition,
        page: &Page,
    ) -> impl Future<Output = Result<Vec<u8>, Error>> + Send;

    /// The event that follows every page.
    fn control(&self, progress: Progress) -> String;
}

struct Connection<E> {
    context: Arc<Context>,
    read: Read,
    events: E,
    /// Read before the response began, so that an error could still be a status.
    first: Option<Page>,
    /// `None` once there is no more to send.
    next: Option<Offset>,
    until: Instant,
    /// For the next keep-alive, or else the end. One timer for all events costs less than one for each.
    alarm: Pin<Box<Sleep>>,
}

pub(crate) async fn respond(
    call: &Call<'_>,
    read: Read,
    events: impl Events,
) -> Result<Response, ApiError> {
    let first = read.first_page(call).await?;
    // Anything else would have `EventSource` reconnect for ever.
    if first.is_empty() && first.tail().closed && call.text(&LAST_EVENT_ID)?.is_some() {
        return Ok(empty(StatusCode::NO_CONTENT));
    }
    let until = Instant::now() + call.context.options.sse_max_duration;
    let connection = Connection {
        context: call.context.clone(),
        read,
        events,
        next: None,
        first: Some(first),
        until,
        alarm: Box::pin(sleep_until(next_alarm(until))),
    };
    let chunks = stream::unfold(connection, async |mut connection| {
        // An error ends the response, and the reconnect finds out what it was.
        let chunks = connection.next_chunks().await.ok()??;
        Some((stream::iter(chunks.into_iter().filter(|chunk| !chunk.is_empty())), connection))
    });
    let stopping = seldom(call.context.stopping.clone().cancelled_owned());
    // The first page goes out whatever happens, since it tells a reader who began at the end where that was.
    let chunks = Box::pin(chunks)
        .into_future()
        .map(|(first, rest)| stream::iter(first).chain(rest.take_until(stopping)));
    Ok(event_stream(chunks.flatten_stream().flatten().boxed()))
}

fn next_alarm(until: Instant) -> Instant {
    until.min(Instant::now() + KEEP_ALIVE_INTERVAL)
}

pub(crate) fn event_stream(chunks: BoxStream<'static, Bytes>) -> Response {
    let mut response = empty(StatusCode::OK)
        .with(header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream"))
        .with(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"))
        .with(HeaderName::from_static("x-accel-buffering"), HeaderValue::from_static("no"));
    *response.body_mut() = Body::Streamed(chunks);
    response
}

/// An `EventSource` gives up for good at any status but 200. So in place of a refusal that will pass, it gets a response
/// with no events, which says when to come back. It is known by the two headers that it always sends.
pub(crate) fn keep_retrying(request: &Parts, response: Response) -> Response {
    let passes = [StatusCode::SERVICE_UNAVAILABLE, StatusCode::TOO_MANY_REQUESTS]
        .contains(&response.status());
    let has = |name, value: &str| request.headers.get(name).is_some_and(|given| given == value);
    if !(passes
        && has(header::ACCEPT, "text/event-stream")
        && has(header::CACHE_CONTROL, "no-cache"))
    {
        return response;
    }
    let wait = response
        .headers()
        .get(header::RETRY_AFTER)
        .and_then(|value| value.to_str().ok()?.parse().ok());
    let notice = format!(
        ": {}\nretry: {}\n\n",
        response.status(),
        wait.unwrap_or(1_u64).saturating_mul(1000)
    );
    event_stream(stream::iter([notice.into()]).boxed())
}

impl<E: Events> Connection<E> {
    async fn next_chunks(&mut self) -> Result<Option<[Bytes; 2]>, Error> {
        let Read { stream, partition, max_bytes, .. } = &self.read;
        let page = match (self.first.take(), self.next) {
            (Some(first), _) => first,
            (None, Some(next)) if Instant::now() < self.until => {
                tokio::select! {
                    biased;
                    waited = stream.wait(*partition, next) => waited?,
                    () = &mut self.alarm => {
                        let goes_on = self.alarm.deadline() < self.until;
                        self.alarm.as_mut().reset(next_alarm(self.until));
                        return Ok(goes_on.then(|| [KEEP_ALIVE.into(), Bytes::new()]));
                    }
                }
                stream.read(*partition, Position::At(next), *max_bytes).await?
            }
            (None, _) => return Ok(None),
        };
        let progress = Progress::of(&page, page.next());
        self.next = (!progress.finished).then_some(progress.next);
        let encode = async {
            Ok::<_, Error>(
                self.events.data(stream, *partition, &page).await?.into_boxed_slice().into(),
            )
        };
        let data = if page.records().next().is_none() {
            Bytes::new()
        } else if progress.up_to_date && !stream.settings().configs.is_compacted() {
            let key =
                (E::NAME, stream.id(), *partition, progress.from, progress.next, progress.finished);
            self.context.events.get_or_encode(&key, encode).await?
        } else {
            encode.await?
        };
        Ok(Some([data, self.events.control(progress).into()]))
    }
}
