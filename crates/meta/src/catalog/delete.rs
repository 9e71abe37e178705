//! Deleting streams. One that has forks leaves its name behind until the last of them goes.

use pico_record::{NodeEpoch, StreamId};

use super::create::count_forks;
use super::{census, objects};
use crate::sql::{Row, decode, row};
use crate::{Meta, MetaError};

/// Heads first: whoever changes a partition's other rows holds its head's lock.
const BELONGINGS: [&str; 7] = [
    "SELECT part FROM pico.head WHERE stream_id IN (SELECT id FROM input(id)) ORDER BY stream_id, part FOR UPDATE",
    "DELETE FROM pico.head WHERE stream_id IN (SELECT id FROM input(id))",
    "DELETE FROM pico.producer WHERE stream_id IN (SELECT id FROM input(id))",
    "DELETE FROM pico.group_offset WHERE stream_id IN (SELECT id FROM input(id))",
    "SELECT part FROM pico.link WHERE stream_id IN (SELECT id FROM input(id)) ORDER BY subscription, stream_id, part FOR UPDATE",
    "DELETE FROM pico.link WHERE stream_id IN (SELECT id FROM input(id))",
    "DELETE FROM pico.retention_due WHERE stream_id IN (SELECT id FROM input(id))",
];

impl Meta {
    /// Deletes streams with all their rows. Forks lose nothing: they have extent rows of their own.
    pub async fn delete(&self, writer: NodeEpoch, streams: &[StreamId]) -> Result<(), MetaError> {
        let ids = |streams: &[StreamId]| streams.iter().map(|id| row![id]).collect::<Vec<_>>();
        let mut session = self.change_as(writer).await?;
        for sql in BELONGINGS {
            session.bulk(sql, ids(streams)).await?;
        }
        let sql = "UPDATE pico.stream SET deleted = 1, deadline_ms = NULL
                   WHERE id IN (SELECT id FROM input(id)) AND deleted = 0 RETURNING id";
        let deleted = session.bulk(sql, ids(streams)).await?.len();
        let sql = "DELETE FROM pico.extent WHERE stream_id IN (SELECT id FROM input(id))
                   RETURNING object_id, stored_bytes";
        let freed = session.bulk(sql, ids(streams)).await?;
        objects::release(&mut *session, freed).await?;

        let sql = "DELETE FROM pico.stream WHERE id IN (SELECT id FROM input(id)) AND deleted = 1 AND forks = 0
                   RETURNING fork_source";
        let mut candidates = streams.to_vec();
        while !candidates.is_empty() {
            let sources: Vec<Option<StreamId>> =
                decode(session.bulk(sql, ids(&candidates)).await?, Row::take)?;
            candidates = sources.into_iter().flatten().collect();
            count_forks(&mut *session, candidates.clone(), -1).await?;
        }
        census::count_streams(&mut *session, writer, -(deleted as i64)).await?;
        session.commit().await
    }
}
