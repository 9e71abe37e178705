//! The seam between the statements and the databases that run them.
//!
//! Statements are written in Postgres's dialect, within what SQLite can be made to read, plus one
//! form of our own. `input(a, b)` is a table of the rows that the caller passes: Postgres gets them
//! as arrays in one statement, and SQLite runs the statement once for each. Where SQLite takes no
//! column, as in `OFFSET`, write `$input.b`.

mod measured;
mod postgres;
mod sqlite;
mod translate;
mod value;

use std::fmt::Display;
use std::path::Path;

use async_trait::async_trait;

pub(crate) use self::measured::Measured;
pub use self::postgres::Postgres;
pub use self::sqlite::Sqlite;
pub(crate) use self::value::{FromValue, Row, ToValue, row};
pub use self::value::{Output, Value};
use crate::{MetaError, PostgresUrl};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Sqlite,
    Postgres,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Each statement sees all that was committed before it began.
    Read,
    /// A transaction. Dropping it rolls it back.
    Write,
    /// Each statement commits by itself, on a connection that no other work can hold up.
    Heartbeat,
}

/// A database. It shows as its location, without secrets.
#[async_trait]
pub trait Database: Display + Send + Sync + 'static {
    fn dialect(&self) -> Dialect;

    /// Whether a lock proves that no other process has it open.
    fn is_exclusive(&self) -> bool;

    fn postgres_url(&self) -> Option<&PostgresUrl> {
        None
    }

    /// Its file, if it is on this machine.
    fn file(&self) -> Option<&Path> {
        None
    }

    async fn begin(&self, access: Access) -> Result<Box<dyn Session>, MetaError>;
}

/// A connection, lent for a few statements.
#[async_trait]
pub trait Session: Send {
    /// Runs a statement. `rows` is its `input`, or else one row of values for `$1`, `$2`….
    async fn run(&mut self, sql: &'static str, rows: Vec<Vec<Value>>) -> Result<Output, MetaError>;

    /// Runs statements in the database's own dialect.
    async fn script(&mut self, sql: &'static str) -> Result<(), MetaError>;

    /// When this returns, the transaction is durable.
    async fn commit(self: Box<Self>) -> Result<(), MetaError>;
}

pub(crate) type AnySession = dyn Session;

impl AnySession {
    /// Runs a statement with parameters.
    pub(crate) async fn query(
        &mut self,
        sql: &'static str,
        values: Vec<Value>,
    ) -> Result<Vec<Row>, MetaError> {
        self.bulk(sql, vec![values]).await
    }

    /// Runs a statement over an `input`, unless that is empty.
    pub(crate) async fn bulk(
        &mut self,
        sql: &'static str,
        rows: Vec<Vec<Value>>,
    ) -> Result<Vec<Row>, MetaError> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.run(sql, rows).await?.into_rows())
    }
}

/// Reads each of `rows`.
pub(crate) fn decode<T, C: FromIterator<T>>(
    rows: Vec<Row>,
    mut read: impl FnMut(&mut Row) -> Result<T, MetaError>,
) -> Result<C, MetaError> {
    rows.into_iter().map(|mut row| read(&mut row)).collect()
}

/// Splits a statement around its `input(…)`: the text before, the columns, and the text after.
fn split_input(sql: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = sql.split_once("input(")?;
    let (columns, after) = rest.split_once(')')?;
    Some((before, columns, after))
}
