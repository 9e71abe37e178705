//! A database that keeps an example of each statement that it is sent.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use pico_meta::MetaError;
use pico_meta::sql::{Access, Database, Dialect, Output, Session, Value};

/// For each statement, the first row of values that it came with.
pub(super) type Examples = BTreeMap<&'static str, Vec<Value>>;

pub(super) struct Recorder {
    pub(super) inner: Arc<dyn Database>,
    pub(super) examples: Arc<Mutex<Examples>>,
}

struct RecordedSession {
    inner: Box<dyn Session>,
    examples: Arc<Mutex<Examples>>,
}

#[async_trait]
impl Database for Recorder {
    fn dialect(&self) -> Dialect {
        self.inner.dialect()
    }

    fn is_exclusive(&self) -> bool {
        self.inner.is_exclusive()
    }

    async fn begin(&self, access: Access) -> Result<Box<dyn Session>, MetaError> {
        let inner = self.inner.begin(access).await?;
        Ok(Box::new(RecordedSession { inner, examples: self.examples.clone() }))
    }
}

#[async_trait]
impl Session for RecordedSession {
    async fn run(&mut self, sql: &'static str, rows: Vec<Vec<Value>>) -> Result<Output, MetaError> {
        self.examples.lock().entry(sql).or_insert_with(|| rows[0].clone());
        self.inner.run(sql, rows).await
    }

    async fn script(&mut self, sql: &'static str) -> Result<(), MetaError> {
        self.inner.script(sql).await
    }

    async fn commit(self: Box<Self>) -> Result<(), MetaError> {
        self.inner.commit().await
    }
}

impl fmt::Display for Recorder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(formatter)
    }
}
