//! Postgres as the metadata database. A statement's `input` travels as one array for each column.

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};

use super::{Access, Database, Dialect, Output, Session, Value, split_input};
use crate::postgres::{Connection, Failure, Pool};
use crate::progress::LANES;
use crate::{MetaError, PostgresUrl};

const PATIENCE: Duration = Duration::from_secs(30);

/// How every transaction begins. Its settings end with it, since a pooler may lend the connection to others.
///
/// The time-out ends a paused node's transaction, and with it its locks. The rest leaves the planner
/// only indexes and nested loops. Every statement here goes from a few keys, or along a page of an index,
/// and the planner cannot know that of tables whose statistics are missing or a million rows old. It would
/// also take a plan with a forbidden step for one that is worth compiling.
macro_rules! begin {
    () => {
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '2s';
        SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
        SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL jit = off;"
    };
}

const BEGIN_READ: &str = begin!();
const BEGIN_WRITE: &str = concat!(
    begin!(),
    "SET LOCAL statement_timeout = '25s';
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
);

/// A Postgres database. Readers have connections of their own, so that they cannot starve writes.
pub struct Postgres {
    readers: Pool,
    writers: Pool,
    heartbeats: Pool,
}

impl Postgres {
    /// Connects, and proves that the server can be relied on.
    pub async fn open(url: &PostgresUrl) -> Result<Self, MetaError> {
        url.check_server().await?;
        Ok(Self {
            readers: Pool::new(url, 6, PATIENCE),
            writers: Pool::new(url, LANES, PATIENCE),
            heartbeats: Pool::new(url, 1, PATIENCE),
        })
    }
}

#[async_trait]
impl Database for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn is_exclusive(&self) -> bool {
        false
    }

    fn postgres_url(&self) -> Option<&PostgresUrl> {
        Some(self.writers.url())
    }

    async fn begin(&self, access: Access) -> Result<Box<dyn Session>, MetaError> {
        Ok(Box::new(match access {
            Access::Read => self.readers.connect().await?,
            Access::Heartbeat => self.heartbeats.connect().await?,
            Access::Write => {
                let mut connection = self.writers.connect().await?;
                connection.in_transaction = true;
                connection.script(BEGIN_WRITE).await?;
                connection
            }
        }))
    }
}

#[async_trait]
impl Session for Connection {
    async fn run(&mut self, sql: &'static str, rows: Vec<Vec<Value>>) -> Result<Output, MetaError> {
        let output = match split_input(sql) {
            Some((before, names, after)) => {
                let columns: Vec<_> =
                    (0..rows[0].len()).map(|index| column(&rows, index)).collect();
                // A subquery hides an array's length. For a long one the planner would rather read
                // a whole table, or all of one key's rows, than look each row up.
                let arrays: Vec<_> =
                    (1..=columns.len()).map(|number| format!("(SELECT ${number})")).collect();
                let sql = format!("{before}unnest({}) AS input({names}){after}", arrays.join(", "))
                    .replace("$input.", "input.");
                let values: Vec<_> =
                    columns.iter().map(|(array, kind)| (&**array as _, kind.clone())).collect();
                self.query_by_index(&sql, &values).await?
            }
            None => {
                let [row] = &rows[..] else { panic!("only an input takes several rows: {sql}") };
                let cells: Vec<_> = row.iter().map(scalar).collect();
                let values: Vec<_> =
                    cells.iter().map(|(cell, kind)| (&**cell as _, kind.clone())).collect();
                self.query_by_index(sql, &values).await?
            }
        };
        let values =
            |row: &tokio_postgres::Row| (0..row.len()).map(|index| value(row, index)).collect();
        let columns = output.first().map_or(&[][..], tokio_postgres::Row::columns);
        let rows: Result<_, tokio_postgres::Error> = output.iter().map(values).collect();
        Ok(Output {
            columns: columns.iter().map(|column| column.name().to_owned()).collect(),
            rows: rows.map_err(|error| MetaError::Corrupt(pico_runtime::with_causes(&error)))?,
        })
    }

    async fn script(&mut self, sql: &'static str) -> Result<(), MetaError> {
        // A migration takes as long as it takes.
        self.patience = Duration::MAX;
        Ok(Connection::script(self, &format!("SET LOCAL statement_timeout = 0; {sql}")).await?)
    }

    async fn commit(mut self: Box<Self>) -> Result<(), MetaError> {
        Connection::script(&mut self, "COMMIT").await?;
        self.in_transaction = false;
        Ok(())
    }
}

impl Connection {
    /// A read gets a transaction of its own, for the sake of its settings. A heartbeat must not
    /// wait for a commit with its row locked, and `VACUUM` cannot run in one.
    async fn query_by_index(
        &mut self,
        sql: &str,
        values: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<Vec<tokio_postgres::Row>, Failure> {
        if self.in_transaction || sql.starts_with("UPDATE") || sql.starts_with("VACUUM") {
            self.query(sql, values).await
        } else {
            self.query_within(BEGIN_READ, sql, values).await
        }
    }
}

type Parameter<'a> = (Box<dyn ToSql + Send + Sync + 'a>, Type);

fn scalar(value: &Value) -> Parameter<'_> {
    match value {
        Value::Integer(number) => (Box::new(number), Type::INT8),
        Value::Text(text) => (Box::new(text), Type::TEXT),
        Value::Bytes(bytes) => (Box::new(bytes.as_deref()), Type::BYTEA),
    }
}

fn column(rows: &[Vec<Value>], index: usize) -> Parameter<'_> {
    macro_rules! array {
        ($variant:ident($cell:ident) => $element:expr) => {
            Box::new(Vec::from_iter(rows.iter().map(|row| match &row[index] {
                Value::$variant($cell) => $element,
                _ => panic!("the cells of a column have one type"),
            })))
        };
    }
    match rows[0][index] {
        Value::Integer(_) => (array!(Integer(number) => *number), Type::INT8_ARRAY),
        Value::Text(_) => (array!(Text(text) => text.as_deref()), Type::TEXT_ARRAY),
        Value::Bytes(_) => (array!(Bytes(bytes) => bytes.as_deref()), Type::BYTEA_ARRAY),
    }
}

fn value(row: &tokio_postgres::Row, index: usize) -> Result<Value, tokio_postgres::Error> {
    Ok(match *row.columns()[index].type_() {
        Type::TEXT => Value::Text(row.try_get(index)?),
        Type::BYTEA => Value::Bytes(row.try_get::<_, Option<Vec<u8>>>(index)?.map(Bytes::from)),
        _ => Value::Integer(row.try_get(index)?),
    })
}

impl From<Failure> for MetaError {
    fn from(failure: Failure) -> Self {
        match failure.state {
            Some(SqlState::DATA_CORRUPTED | SqlState::INDEX_CORRUPTED) => {
                Self::Corrupt(failure.text)
            }
            _ if failure.is_permanent() => Self::Refused(failure.text),
            _ => Self::Unavailable(failure.text),
        }
    }
}

impl fmt::Display for Postgres {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.writers.fmt(formatter)
    }
}
