//! A database in memory that can go back in time, as one does that fails over to a standby that lagged.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use pico_meta::MetaError;
use pico_meta::sql::{Access, Database, Dialect, Output, Session, Sqlite, Value};

/// It remembers every commit, and goes back by replaying the first so many. Clones share it.
#[derive(Clone)]
pub struct Rewindable(Arc<Mutex<Timeline>>);

struct Timeline {
    primary: Arc<Sqlite>,
    commits: Vec<Vec<Statement>>,
}

/// With its input, or `None` for a script.
type Statement = (&'static str, Option<Vec<Vec<Value>>>);

struct Recording {
    database: Rewindable,
    primary: Arc<Sqlite>,
    session: Box<dyn Session>,
    access: Access,
    statements: Vec<Statement>,
}

impl Default for Rewindable {
    fn default() -> Self {
        let primary = Arc::new(Sqlite::in_memory().unwrap());
        Self(Arc::new(Mutex::new(Timeline { primary, commits: Vec::new() })))
    }
}

impl Rewindable {
    /// How many commits it has.
    pub fn position(&self) -> usize {
        self.0.lock().commits.len()
    }

    /// How many of them moved an epoch's count of commits, or the command log.
    pub fn changes(&self) -> usize {
        let is_change = |(sql, _): &Statement| {
            sql.contains("UPDATE pico.commit_count") || sql.contains("UPDATE pico.log_head")
        };
        self.0.lock().commits.iter().filter(|commit| commit.iter().any(is_change)).count()
    }

    /// Forgets all later commits. A transaction that is open fails.
    pub async fn rewind_to(&self, position: usize) {
        let timeline = self.replay(position).await;
        *self.0.lock() = timeline;
    }

    /// A branch, which goes its own way from here.
    pub async fn copy(&self) -> Self {
        Self(Arc::new(Mutex::new(self.replay(self.position()).await)))
    }

    async fn replay(&self, position: usize) -> Timeline {
        let commits = self.0.lock().commits[..position].to_vec();
        let primary = Arc::new(Sqlite::in_memory().unwrap());
        let mut session = primary.begin(Access::Write).await.unwrap();
        for (sql, rows) in commits.iter().flatten().cloned() {
            match rows {
                Some(rows) => drop(session.run(sql, rows).await.unwrap()),
                None => session.script(sql).await.unwrap(),
            }
        }
        session.commit().await.unwrap();
        Timeline { primary, commits }
    }

    fn record(&self, primary: &Arc<Sqlite>, commit: Vec<Statement>) -> Result<(), MetaError> {
        let mut timeline = self.0.lock();
        if !Arc::ptr_eq(&timeline.primary, primary) {
            return Err(MetaError::Unavailable("the database has failed over".to_owned()));
        }
        timeline.commits.push(commit);
        Ok(())
    }
}

#[async_trait]
impl Database for Rewindable {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn is_exclusive(&self) -> bool {
        false
    }

    async fn begin(&self, access: Access) -> Result<Box<dyn Session>, MetaError> {
        let primary = self.0.lock().primary.clone();
        let session = primary.begin(access).await?;
        Ok(Box::new(Recording {
            database: self.clone(),
            primary,
            session,
            access,
            statements: Vec::new(),
        }))
    }
}

#[async_trait]
impl Session for Recording {
    async fn run(&mut self, sql: &'static str, rows: Vec<Vec<Value>>) -> Result<Output, MetaError> {
        let output = self.session.run(sql, rows.clone()).await?;
        match self.access {
            Access::Read => {}
            Access::Write => self.statements.push((sql, Some(rows))),
            Access::Heartbeat => self.database.record(&self.primary, vec![(sql, Some(rows))])?,
        }
        Ok(output)
    }

    async fn script(&mut self, sql: &'static str) -> Result<(), MetaError> {
        self.statements.push((sql, None));
        self.session.script(sql).await
    }

    async fn commit(self: Box<Self>) -> Result<(), MetaError> {
        self.session.commit().await?;
        self.database.record(&self.primary, self.statements)
    }
}

impl fmt::Display for Rewindable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("test://database")
    }
}
