//! Creates and upgrades the tables. Nodes that start together take turns.

use crate::postgres::prepare_schema;
use crate::sql::{Access, Dialect, row};
use crate::{Meta, MetaError};

/// A script for SQLite and its twin for Postgres.
type Script = [&'static str; 2];

const PREPARE: Script = [
    "CREATE TABLE IF NOT EXISTS migration (version INTEGER PRIMARY KEY) STRICT",
    concat!(
        prepare_schema!(),
        "CREATE TABLE IF NOT EXISTS pico.migration (version bigint PRIMARY KEY)"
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
];

impl Meta {
    pub(crate) async fn migrate(&self) -> Result<(), MetaError> {
        let dialect = usize::from(self.database.dialect() == Dialect::Postgres);
        let mut session = self.database.begin(Access::Write).await?;
        session.script(PREPARE[dialect]).await?;
        let applied = session.query("SELECT version FROM pico.migration", row![]).await?.len();
        if applied > MIGRATIONS.len() {
            return Err(MetaError::Unusable(format!(
                "{self} has schema version {applied}, and this pico only knows {}; upgrade it",
                MIGRATIONS.len()
            )));
        }
        for (index, migration) in MIGRATIONS.iter().enumerate().skip(applied) {
            session.script(migration[dialect]).await?;
            session.query("INSERT INTO pico.migration VALUES ($1)", row![index + 1]).await?;
        }
        session.commit().await
    }
}
