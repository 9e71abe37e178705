//! Creates and upgrades the tables. Nodes that start together take turns.

use std::time::Duration;

use pico_runtime::Backoff;

use crate::MetaError;
use crate::postgres::prepare_schema;
use crate::sql::{Access, Database, Dialect, row};

/// A script for SQLite and its twin for Postgres.
type Script = [&'static str; 2];

const PREPARE: Script = [
    "CREATE TABLE IF NOT EXISTS migration (version INTEGER PRIMARY KEY) STRICT",
    concat!(
        prepare_schema!("migration"),
        "CREATE TABLE IF NOT EXISTS pico.migration (version bigint PRIMARY KEY);
         LOCK TABLE pico.migration IN SHARE ROW EXCLUSIVE MODE"
    ),
];

/// Once released, a migration never changes.
const MIGRATIONS: &[Script] = &[
    [
        include_str!("../migrations/0001.sqlite.sql"),
        include_str!("../migrations/0001.postgres.sql"),
    ],
    ["", include_str!("../migrations/0002.postgres.sql")],
    [
        include_str!("../migrations/0003.sqlite.sql"),
        include_str!("../migrations/0003.postgres.sql"),
    ],
    [
        include_str!("../migrations/0004.sqlite.sql"),
        include_str!("../migrations/0004.postgres.sql"),
    ],
];

/// A migration that waits for a table's lock, as behind a dump, makes the running nodes wait behind
/// it. So it soon gives way, and tries again.
const GIVE_WAY: Script = ["", "SET LOCAL lock_timeout = '250ms'"];
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Whether a cluster was founded in a database. It writes nothing, and needs no tables.
pub async fn is_founded(database: &dyn Database) -> Result<bool, MetaError> {
    let sql = match database.dialect() {
        Dialect::Sqlite => "SELECT 1 FROM sqlite_schema WHERE name = 'log_head'",
        Dialect::Postgres => "SELECT 1::bigint WHERE to_regclass('pico.log_head') IS NOT NULL",
    };
    let mut session = database.begin(Access::Read).await?;
    let founded = "SELECT last_index FROM pico.log_head WHERE last_index > 0";
    Ok(!session.query(sql, row![]).await?.is_empty()
        && !session.query(founded, row![]).await?.is_empty())
}

pub(crate) async fn migrate(database: &dyn Database) -> Result<(), MetaError> {
    let mut backoff = Backoff::between("migrating the schema", FIRST_PAUSE, LONGEST_PAUSE);
    loop {
        let mut has_begun = false;
        match try_to_migrate(database, &mut has_begun).await {
            Err(error @ MetaError::Unavailable(_)) if has_begun => backoff.wait(&error).await,
            migrated => return migrated,
        }
    }
}

/// Sets `has_begun` once it goes for locks on tables that other nodes may be using.
async fn try_to_migrate(database: &dyn Database, has_begun: &mut bool) -> Result<(), MetaError> {
    let dialect = usize::from(database.dialect() == Dialect::Postgres);
    let mut session = database.begin(Access::Write).await?;
    session.script(PREPARE[dialect]).await?;
    let applied = session.query("SELECT version FROM pico.migration", row![]).await?.len();
    if applied > MIGRATIONS.len() {
        return Err(MetaError::Unusable(format!(
            "{database} has schema version {applied}, and this pico only knows {}; upgrade it",
            MIGRATIONS.len()
        )));
    }
    for (index, migration) in MIGRATIONS.iter().enumerate().skip(applied) {
        *has_begun = !database.is_exclusive();
        session.script(GIVE_WAY[dialect]).await?;
        session.script(migration[dialect]).await?;
        session.query("INSERT INTO pico.migration VALUES ($1)", row![index + 1]).await?;
    }
    session.commit().await
}
