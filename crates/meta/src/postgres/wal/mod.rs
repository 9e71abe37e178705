//! The WAL in Postgres: one `INSERT` for each batch, into a ring of tables that are truncated in
//! turn, so that there is nothing to vacuum.
//!
//! A key is unique only within a table, so a seal goes into all of them in one statement. It then
//! collides with a batch of its number wherever that goes, and writers need no lock. When an epoch
//! is discarded its tables are dropped, and their absence is the seal.
//!
//! Each insert requires the batch that was confirmed before it, so a server that has gone back in time
//! takes no more.

mod ring;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use pico_object::{InvalidUri, Parameters};
use pico_record::{ClusterId, NodeEpoch, WalPosition};
use pico_wal::{Backend, Frame, Tuning, WalError};
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};

use self::ring::Ring;
use super::{Failure, Pool, PostgresUrl, prepare_schema};
use crate::MetaError;

const PATIENCE: Duration = Duration::from_secs(10);
/// For trims and replay, beside those of the batches in flight.
const SPARE_CONNECTIONS: usize = 2;
/// A script must be as durable as a batch, and must not queue behind a backup for long.
const SCRIPT_SETTINGS: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET LOCAL client_min_messages = warning; SET LOCAL lock_timeout = '1s'; SET LOCAL synchronous_commit =";

/// What a `--wal postgres://…` URL says beside how to connect.
#[derive(Clone, Copy, Debug)]
pub struct PostgresWalOptions {
    tables: u32,
    table_max_bytes: u64,
    synchronous_commit: &'static str,
}

impl Default for PostgresWalOptions {
    fn default() -> Self {
        Self { tables: 8, table_max_bytes: 64 << 20, synchronous_commit: "on" }
    }
}

impl PostgresWalOptions {
    pub fn take(parameters: &mut Parameters<'_>) -> Result<Self, InvalidUri> {
        let default = Self::default();
        let tables = parameters.take("segments")?.unwrap_or(default.tables);
        if !(2..=64).contains(&tables) {
            return Err(InvalidUri("`segments` is 2 to 64".to_owned()));
        }
        let wanted: Option<String> = parameters.take("synchronousCommit")?;
        let synchronous_commit = ["on", "local", "remote_write", "remote_apply"]
            .into_iter()
            .find(|level| wanted.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(level)))
            .ok_or_else(|| {
                InvalidUri(
                    "`synchronousCommit` is on, local, remote_write or remote_apply".to_owned(),
                )
            })?;
        let table_max_bytes = parameters.take("segmentBytes")?.unwrap_or(default.table_max_bytes);
        Ok(Self { tables, table_max_bytes, synchronous_commit })
    }
}

/// Keeps the WAL of each of a cluster's epochs in tables of its own.
pub struct PostgresWal {
    pool: Pool,
    cluster: ClusterId,
    options: PostgresWalOptions,
    rings: Mutex<BTreeMap<NodeEpoch, Ring>>,
}

impl PostgresWal {
    pub const TUNING: Tuning = Tuning {
        batch_interval: Duration::ZERO,
        batch_max_bytes: 1 << 20,
        in_flight_max: 4,
        replay_max_batches: 5000,
    };

    /// Connects, with room for `in_flight_max` batches at once.
    pub async fn open(
        url: &PostgresUrl,
        cluster: ClusterId,
        options: PostgresWalOptions,
        in_flight_max: usize,
    ) -> Result<Self, MetaError> {
        let wal = Self::new(url, cluster, options, in_flight_max);
        let sql = concat!(
            prepare_schema!("wal_floor"),
            "CREATE TABLE IF NOT EXISTS pico.wal_floor (
                 cluster text, epoch bigint, tables bigint NOT NULL, floor bigint NOT NULL,
                 PRIMARY KEY (cluster, epoch))"
        );
        wal.pool.connect().await?.script(sql).await?;
        Ok(wal)
    }

    /// For recovering the WALs that other nodes keep there. It creates nothing.
    pub fn of_others(url: &PostgresUrl, cluster: ClusterId) -> Self {
        Self::new(url, cluster, PostgresWalOptions::default(), 0)
    }

    fn new(
        url: &PostgresUrl,
        cluster: ClusterId,
        options: PostgresWalOptions,
        in_flight_max: usize,
    ) -> Self {
        let pool = Pool::new(url, in_flight_max + SPARE_CONNECTIONS, PATIENCE);
        Self { pool, cluster, options, rings: Mutex::default() }
    }

    /// The parent of an epoch's tables, whose names add `_0`, `_1`….
    fn parent(&self, epoch: NodeEpoch) -> String {
        format!("pico.wal_{}_{epoch}", self.cluster)
    }

    /// What picks an epoch's row in `wal_floor`.
    fn row_of(&self, epoch: NodeEpoch) -> String {
        format!("cluster = '{}' AND epoch = {epoch}", self.cluster)
    }

    async fn query(
        &self,
        sql: &str,
        values: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<Vec<Row>, Failure> {
        self.pool.connect().await?.query(sql, values).await
    }

    /// A query with no values, or `None` if its table is not there.
    async fn query_if_there(&self, sql: &str) -> Result<Option<Vec<Row>>, Failure> {
        match self.query(sql, &[]).await {
            Err(Failure { state: Some(SqlState::UNDEFINED_TABLE), .. }) => Ok(None),
            rows => rows.map(Some),
        }
    }

    /// One message and one transaction, so a node that is paused holds no lock.
    async fn script(&self, sql: &str) -> Result<(), Failure> {
        let sql = format!("{SCRIPT_SETTINGS} {}; {sql}", self.options.synchronous_commit);
        self.pool.connect().await?.script(&sql).await
    }

    /// Runs a statement that takes a frame as `$1` and `$2`, selecting from `set_config(…, $3, …)`.
    async fn insert(&self, sql: &str, frame: &Frame) -> Result<Vec<Row>, Failure> {
        let (number, bytes) = (frame.number().0 as i64, &frame.bytes()[..]);
        let level = self.options.synchronous_commit;
        self.query(sql, &[(&number, Type::INT8), (&bytes, Type::BYTEA), (&level, Type::TEXT)]).await
    }

    async fn column(&self, epoch: NodeEpoch, name: &str) -> Result<Option<u64>, Failure> {
        let sql = format!("SELECT {name} FROM pico.wal_floor WHERE {}", self.row_of(epoch));
        let rows = self.query_if_there(&sql).await?.unwrap_or_default();
        Ok(rows.first().map(|row| row.get::<_, i64>(0) as u64))
    }

    fn with_ring<T>(&self, epoch: NodeEpoch, work: impl FnOnce(&mut Ring) -> T) -> T {
        work(self.rings.lock().entry(epoch).or_insert_with(|| Ring::new(self.options.tables)))
    }

    fn last_stored(&self, epoch: NodeEpoch) -> Option<(WalPosition, u32)> {
        self.rings.lock().get(&epoch)?.last_stored
    }

    /// A query that has a row if this batch is in this table.
    fn find(&self, epoch: NodeEpoch, (number, table): (WalPosition, u32)) -> String {
        format!("SELECT FROM {}_{table} WHERE number = {number}", self.parent(epoch))
    }

    async fn put_batch(&self, frame: &Frame) -> Result<bool, WalError> {
        let (epoch, number) = (frame.epoch(), frame.number());
        let (size_bytes, max_bytes) = (frame.bytes().len() as u64, self.options.table_max_bytes);
        let table = self.with_ring(epoch, |ring| ring.place(number, size_bytes, max_bytes));
        loop {
            let required = self.last_stored(epoch);
            let condition =
                required.map(|batch| format!("WHERE EXISTS ({})", self.find(epoch, batch)));
            // A retry writes again: the first attempt may be visible, yet not have reached a standby.
            let sql = format!(
                "INSERT INTO {}_{table} AS t SELECT $1, $2 FROM set_config('synchronous_commit', $3, true) {}
                 ON CONFLICT (number) DO UPDATE SET frame = excluded.frame WHERE t.frame = excluded.frame
                 RETURNING number",
                self.parent(epoch),
                condition.unwrap_or_default()
            );
            let is_stored = match self.insert(&sql, frame).await {
                Err(Failure { state: Some(SqlState::UNDEFINED_TABLE), .. }) => false,
                inserted => !inserted?.is_empty(),
            };
            if is_stored {
                self.with_ring(epoch, |ring| ring.last_stored = Some((number, table)));
                return Ok(true);
            }
            self.check_stored(epoch, required).await?;
            // Otherwise a trim may have taken the required batch from under the insert.
            if self.last_stored(epoch) == required {
                return Ok(false);
            }
        }
    }

    /// Fails unless the server knows the epoch, and has that batch or has been told to free it.
    async fn check_stored(
        &self,
        epoch: NodeEpoch,
        batch: Option<(WalPosition, u32)>,
    ) -> Result<(), WalError> {
        if let Some(batch) = batch {
            match self.query_if_there(&self.find(epoch, batch)).await? {
                Some(rows) if rows.is_empty() => {}
                Some(_) => return Ok(()),
                // A successor has dropped the tables, with whatever lay past its seal.
                None if self.floor(epoch).await?.is_some() => return Ok(()),
                None => {}
            }
        }
        let lost = match (self.floor(epoch).await?, batch) {
            (None, _) => format!("the tables of epoch {epoch} are"),
            (Some(floor), Some((number, _))) if floor <= number => {
                format!("batch {number} of epoch {epoch} is")
            }
            _ => return Ok(()),
        };
        Err(WalError::Behind(format!("the WAL in {self} has lost commits: {lost} no longer there")))
    }

    async fn put_seal(&self, seal: &Frame) -> Result<bool, Failure> {
        let parent = self.parent(seal.epoch());
        let tables = self.column(seal.epoch(), "tables").await?.unwrap_or(1);
        let others = (1..tables)
            .map(|table| format!(", t{table} AS (INSERT INTO {parent}_{table} TABLE seal)"));
        let sql = format!(
            "WITH seal AS (SELECT $1 AS number, $2 AS frame FROM set_config('synchronous_commit', $3, true)){}
             INSERT INTO {parent}_0 TABLE seal",
            others.collect::<String>()
        );
        match self.insert(&sql, seal).await {
            Ok(_) | Err(Failure { state: Some(SqlState::UNDEFINED_TABLE), .. }) => Ok(true),
            Err(Failure { state: Some(SqlState::UNIQUE_VIOLATION), .. }) => Ok(false),
            Err(failure) => Err(failure),
        }
    }

    fn raise_floor(&self, epoch: NodeEpoch, floor: WalPosition) -> String {
        format!(
            "UPDATE pico.wal_floor SET floor = GREATEST(floor, {floor}) WHERE {};",
            self.row_of(epoch)
        )
    }
}

#[async_trait]
impl Backend for PostgresWal {
    async fn create(&self, epoch: NodeEpoch) -> Result<(), WalError> {
        let (parent, cluster, tables) = (self.parent(epoch), self.cluster, self.options.tables);
        let children = (0..tables).map(|table| {
            format!(
                "CREATE TABLE {parent}_{table} (PRIMARY KEY (number)) INHERITS ({parent})
                 WITH (autovacuum_enabled = off, toast.autovacuum_enabled = off, toast_tuple_target = 8160);"
            )
        });
        let sql = format!(
            "DO $$ BEGIN
                 INSERT INTO pico.wal_floor VALUES ('{cluster}', {epoch}, {tables}, 0) ON CONFLICT DO NOTHING;
                 IF FOUND THEN
                     CREATE TABLE {parent} (number bigint NOT NULL, frame bytea NOT NULL);
                     ALTER TABLE {parent} ALTER frame SET STORAGE EXTERNAL;
                     {}
                 END IF;
             END $$",
            children.collect::<String>()
        );
        Ok(self.script(&sql).await?)
    }

    async fn put_if_absent(&self, frame: &Frame) -> Result<bool, WalError> {
        if frame.is_seal() { Ok(self.put_seal(frame).await?) } else { self.put_batch(frame).await }
    }

    async fn get(&self, epoch: NodeEpoch, number: WalPosition) -> Result<Option<Frame>, WalError> {
        let frame =
            self.piece(epoch, number).await?.map(|bytes| Frame::decode(bytes, epoch, number));
        frame.transpose().map_err(|reason| WalError::Corrupt {
            place: format!("batch {number} in {} of {self}", self.parent(epoch)),
            reason,
        })
    }

    async fn pieces(&self, epoch: NodeEpoch) -> Result<Vec<WalPosition>, WalError> {
        let sql = format!("SELECT DISTINCT number FROM {} ORDER BY number", self.parent(epoch));
        let rows = self.query_if_there(&sql).await?.unwrap_or_default();
        Ok(rows.iter().map(|row| WalPosition(row.get::<_, i64>(0) as u64)).collect())
    }

    async fn piece(
        &self,
        epoch: NodeEpoch,
        number: WalPosition,
    ) -> Result<Option<Bytes>, WalError> {
        let sql =
            format!("SELECT frame FROM {} WHERE number = {number} LIMIT 1", self.parent(epoch));
        let Some(rows) = self.query_if_there(&sql).await? else {
            let end = self.floor(epoch).await?.filter(|&end| end <= number);
            return Ok(end.map(|end| Frame::seal(epoch, end).bytes().clone()));
        };
        Ok(rows.first().map(|row| row.get::<_, Vec<u8>>(0).into()))
    }

    async fn verify(&self, epoch: NodeEpoch) -> Result<(), WalError> {
        match self.last_stored(epoch) {
            None => Ok(()),
            batch => self.check_stored(epoch, batch).await,
        }
    }

    async fn floor(&self, epoch: NodeEpoch) -> Result<Option<WalPosition>, WalError> {
        Ok(self.column(epoch, "floor").await?.map(WalPosition))
    }

    async fn trim(&self, epoch: NodeEpoch, floor: WalPosition) -> Result<(), WalError> {
        self.script(&self.raise_floor(epoch, floor)).await?;
        self.with_ring(epoch, |ring| ring.last_stored.take_if(|(number, _)| *number < floor));
        while let Some(index) = self.with_ring(epoch, |ring| ring.spent(floor)) {
            // What is at or above the floor, in a table that this writer is done with, is a seal.
            let table = format!("{}_{index}", self.parent(epoch));
            let sql = format!(
                "LOCK {table};
                 DO $$ BEGIN
                     IF NOT EXISTS (SELECT FROM {table} WHERE number >= {floor}) THEN TRUNCATE {table}; END IF;
                 END $$"
            );
            self.script(&sql).await?;
            self.with_ring(epoch, |ring| ring.reuse(index));
        }
        Ok(())
    }

    async fn discard(&self, epoch: NodeEpoch, end: WalPosition) -> Result<(), WalError> {
        let sql = format!(
            "{} DROP TABLE IF EXISTS {} CASCADE",
            self.raise_floor(epoch, end),
            self.parent(epoch)
        );
        self.script(&sql).await?;
        self.rings.lock().remove(&epoch);
        Ok(())
    }

    fn location(&self) -> String {
        self.pool.url().location()
    }

    fn is_in_database(&self) -> bool {
        true
    }
}

impl From<Failure> for WalError {
    fn from(failure: Failure) -> Self {
        if failure.is_permanent() {
            Self::Fatal(failure.text)
        } else {
            Self::Transient(failure.text)
        }
    }
}

impl fmt::Display for PostgresWal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pool.fmt(formatter)
    }
}
