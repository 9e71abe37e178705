//! What every database gets: its statements are counted and timed, and a failed commit is in doubt.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use pico_metrics::METRICS;

use super::{Access, Database, Dialect, Output, Session, Value};
use crate::{MetaError, PostgresUrl};

pub(crate) struct Measured<T>(pub(crate) T);

#[async_trait]
impl Database for Measured<Arc<dyn Database>> {
    fn dialect(&self) -> Dialect {
        self.0.dialect()
    }

    fn is_exclusive(&self) -> bool {
        self.0.is_exclusive()
    }

    fn postgres_url(&self) -> Option<&PostgresUrl> {
        self.0.postgres_url()
    }

    fn file(&self) -> Option<&Path> {
        self.0.file()
    }

    async fn begin(&self, access: Access) -> Result<Box<dyn Session>, MetaError> {
        let session =
            self.0.begin(access).await.inspect_err(|_| METRICS.sql_statements.errors.inc())?;
        Ok(Box::new(Measured(session)))
    }
}

#[async_trait]
impl Session for Measured<Box<dyn Session>> {
    async fn run(&mut self, sql: &'static str, rows: Vec<Vec<Value>>) -> Result<Output, MetaError> {
        METRICS.sql_statements.measure(self.0.run(sql, rows)).await
    }

    async fn script(&mut self, sql: &'static str) -> Result<(), MetaError> {
        METRICS.sql_statements.measure(self.0.script(sql)).await
    }

    async fn commit(self: Box<Self>) -> Result<(), MetaError> {
        METRICS.sql_statements.measure(self.0.commit()).await.map_err(|error| match error {
            MetaError::Unavailable(cause) => MetaError::InDoubt(cause),
            error => error,
        })
    }
}

impl fmt::Display for Measured<Arc<dyn Database>> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
