//! Reaching a Postgres server, for the metadata and for the WAL.
//!
//! Nothing relies on a session's state: no prepared statement has a name, and every setting and
//! lock ends with its transaction. So a pooler in transaction mode works.

mod check;
mod connect;
mod password_file;
mod pool;
mod tls;
mod url;
mod wal;

pub(crate) use self::pool::{Connection, Failure, Pool};
pub use self::url::PostgresUrl;
pub use self::wal::{PostgresWal, PostgresWalOptions};

/// Goes before the creation of a table. Nodes that find it missing take turns, by a lock that any role could hold, and
/// so is never taken again. The schema is looked up first, so that a role which owns it needs no right to create one.
macro_rules! prepare_schema {
    ($table:literal) => {
        concat!(
            "SELECT pg_advisory_xact_lock(1885954927)
             WHERE NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'pico' AND tablename = '",
            $table,
            "'); DO $$ BEGIN IF to_regnamespace('pico') IS NULL THEN CREATE SCHEMA pico; END IF; END $$;"
        )
    };
}
pub(crate) use prepare_schema;
