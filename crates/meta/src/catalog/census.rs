//! How much there is. Streams are counted as they come and go, since there may be too many to scan.

use pico_record::NodeEpoch;

use crate::sql::{AnySession, row};
use crate::{Meta, MetaError};

/// The count is spread over rows, so that nodes seldom wait for each other's.
const SLOTS: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Census {
    pub streams: u64,
    pub objects: u64,
    /// Those of the objects that await deletion.
    pub dead_objects: u64,
}

impl Meta {
    pub async fn census(&self) -> Result<Census, MetaError> {
        let sql = "SELECT (SELECT CAST(COALESCE(SUM(streams), 0) AS bigint) FROM pico.stream_count),
                          (SELECT COUNT(*) FROM pico.object), (SELECT COUNT(*) FROM pico.object WHERE state = 'dead')";
        let row = &mut self.read(sql, row![]).await?[0];
        Ok(Census { streams: row.take()?, objects: row.take()?, dead_objects: row.take()? })
    }
}

pub(super) async fn count_streams(
    session: &mut AnySession,
    writer: NodeEpoch,
    change: i64,
) -> Result<(), MetaError> {
    let sql = "INSERT INTO pico.stream_count AS c VALUES ($1, $2)
               ON CONFLICT (slot) DO UPDATE SET streams = c.streams + excluded.streams";
    session.query(sql, row![writer.0 % SLOTS, change]).await.map(drop)
}
