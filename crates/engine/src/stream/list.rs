//! Listing streams. It reads the catalog and loads nothing.

use pico_meta::ListedStream;
use pico_record::{Partition, Settings, StreamId, StreamName};

use super::{Streams, Tail};
use crate::error::Error;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing {
    /// In the order of their names' bytes. There may be fewer than were asked for, even none.
    pub streams: Vec<Listed>,
    /// The `after` of the next page, if there is one.
    pub next: Option<StreamName>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listed {
    pub id: StreamId,
    pub name: StreamName,
    pub settings: Settings,
    /// Of its first partition. If another node owns that, the offsets may lag by a checkpoint.
    pub tail: Tail,
}

impl Streams {
    pub(crate) async fn list(
        &self,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Listing, Error> {
        if [prefix, after]
            .iter()
            .any(|text| text.len() > StreamName::MAX_BYTES || text.contains(char::is_control))
        {
            return Err(Error::Invalid(
                "a prefix or a position in a listing is at most a stream name".to_owned(),
            ));
        }
        let page = self.member.meta.streams.list(prefix, after, limit.saturating_add(1));
        let mut rows = self.member.query(page).await?;
        let more = rows.len() > limit;
        rows.truncate(limit);
        let next = rows.last().filter(|_| more).map(|last| last.row.name.clone());
        let (now, cluster) = (self.member.now(), self.member.cluster.state());
        let visible = |ListedStream { row, head }| {
            // Another owner may have renewed an idle TTL since its last checkpoint.
            let is_certain = row.settings.expiry.at().is_some()
                || (row.settings.partitions == 1
                    && cluster.served_by(self.member.epoch, &row.name, Partition(0)).is_some());
            let (mut tail, mut expired) =
                (Tail::from(&head), row.deadline.is_some_and(|deadline| deadline <= now));
            if let Some(loaded) = self.directory.get(&row.name).filter(|loaded| loaded.id == row.id)
            {
                let mut state = loaded.lock();
                expired = state.deadline.has_passed_for_good(now);
                tail = state
                    .partition(Partition(0))
                    .map_or(tail, |partition| Tail::from(&partition.durable));
            }
            (!(expired && is_certain)).then_some(Listed {
                id: row.id,
                name: row.name,
                settings: row.settings,
                tail,
            })
        };
        Ok(Listing { streams: rows.into_iter().filter_map(visible).collect(), next })
    }
}
