//! A database that does as its [`Faults`] say, and that several nodes may share.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use pico_meta::MetaError;
use pico_meta::sql::{Access, Database, Dialect, Output, Session, Value};

use crate::{Fault, Faults};

pub struct FaultyDatabase {
    pub inner: Arc<dyn Database>,
    pub faults: Faults,
}

struct FaultySession {
    inner: Box<dyn Session>,
    faults: Faults,
    statements: String,
}

/// Statements outside a transaction. They hold no connection while they are delayed.
struct FaultyQueries {
    database: Arc<dyn Database>,
    faults: Faults,
    access: Access,
}

fn injected() -> MetaError {
    MetaError::Unavailable("an injected fault".to_owned())
}

#[async_trait]
impl Database for FaultyDatabase {
    fn dialect(&self) -> Dialect {
        self.inner.dialect()
    }

    fn is_exclusive(&self) -> bool {
        false
    }

    async fn begin(&self, access: Access) -> Result<Box<dyn Session>, MetaError> {
        self.faults
            .decide("begin", format!("{access:?}"))
            .await
            .apply(async {})
            .await
            .ok_or_else(injected)?;
        if access != Access::Write {
            return Ok(Box::new(FaultyQueries {
                database: self.inner.clone(),
                faults: self.faults.clone(),
                access,
            }));
        }
        let inner = self.inner.begin(access).await?;
        Ok(Box::new(FaultySession {
            inner,
            faults: self.faults.clone(),
            statements: String::new(),
        }))
    }
}

#[async_trait]
impl Session for FaultySession {
    async fn run(&mut self, sql: &'static str, rows: Vec<Vec<Value>>) -> Result<Output, MetaError> {
        self.statements += sql;
        match self.faults.decide("statement", sql.to_owned()).await {
            Fault::Fail => Err(injected()),
            _ => self.inner.run(sql, rows).await,
        }
    }

    async fn script(&mut self, sql: &'static str) -> Result<(), MetaError> {
        self.inner.script(sql).await
    }

    async fn commit(self: Box<Self>) -> Result<(), MetaError> {
        let Self { inner, faults, statements } = *self;
        faults
            .decide("commit", statements)
            .await
            .apply(inner.commit())
            .await
            .ok_or_else(injected)?
    }
}

#[async_trait]
impl Session for FaultyQueries {
    async fn run(&mut self, sql: &'static str, rows: Vec<Vec<Value>>) -> Result<Output, MetaError> {
        let (database, access) = (self.database.clone(), self.access);
        let query = async move { database.begin(access).await?.run(sql, rows).await };
        self.faults.decide("query", sql.to_owned()).await.apply(query).await.ok_or_else(injected)?
    }

    async fn script(&mut self, _: &'static str) -> Result<(), MetaError> {
        unreachable!("a script runs in a transaction")
    }

    async fn commit(self: Box<Self>) -> Result<(), MetaError> {
        unreachable!("only a transaction is committed")
    }
}

impl fmt::Display for FaultyDatabase {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(formatter)
    }
}
