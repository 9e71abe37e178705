//! A database that notes how many rows its largest transaction has taken and returned.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use pico_meta::MetaError;
use pico_meta::sql::{Access, Database, Dialect, Output, Session, Value};

pub struct CountingDatabase {
    inner: Arc<dyn Database>,
    most_rows: Arc<AtomicUsize>,
}

struct CountingSession {
    inner: Box<dyn Session>,
    rows: usize,
    most_rows: Arc<AtomicUsize>,
}

impl CountingDatabase {
    pub fn new(inner: Arc<dyn Database>) -> Arc<Self> {
        Arc::new(Self { inner, most_rows: Arc::default() })
    }

    /// The rows of the largest transaction since the last call. Each statement counts for at least one.
    pub fn take_most_rows(&self) -> usize {
        self.most_rows.swap(0, Ordering::Relaxed)
    }
}

#[async_trait]
impl Database for CountingDatabase {
    fn dialect(&self) -> Dialect {
        self.inner.dialect()
    }

    fn is_exclusive(&self) -> bool {
        self.inner.is_exclusive()
    }

    async fn begin(&self, access: Access) -> Result<Box<dyn Session>, MetaError> {
        let inner = self.inner.begin(access).await?;
        Ok(Box::new(CountingSession { inner, rows: 0, most_rows: self.most_rows.clone() }))
    }
}

#[async_trait]
impl Session for CountingSession {
    async fn run(&mut self, sql: &'static str, rows: Vec<Vec<Value>>) -> Result<Output, MetaError> {
        let taken = rows.len();
        let output = self.inner.run(sql, rows).await?;
        self.rows += taken.max(output.rows.len());
        self.most_rows.fetch_max(self.rows, Ordering::Relaxed);
        Ok(output)
    }

    async fn script(&mut self, sql: &'static str) -> Result<(), MetaError> {
        self.inner.script(sql).await
    }

    async fn commit(self: Box<Self>) -> Result<(), MetaError> {
        self.inner.commit().await
    }
}

impl fmt::Display for CountingDatabase {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(formatter)
    }
}
