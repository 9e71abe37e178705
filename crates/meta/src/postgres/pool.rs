//! Connections. One goes back to its pool only in a known state: any other is closed, which also
//! rolls its transaction back.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::{self, Object, PoolError};
use futures_util::future::join3;
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use super::PostgresUrl;
use super::connect::Connector;

/// A statement that failed, or whose outcome is unknown.
#[derive(Debug)]
pub(crate) struct Failure {
    /// The server's code for it, if the server answered.
    pub(crate) state: Option<SqlState>,
    pub(crate) text: String,
}

impl Failure {
    /// Whether the fault lies in the statement, the schema or the role's rights, so that a retry
    /// would meet it again. The first two characters of a SQLSTATE are its class.
    pub(crate) fn is_permanent(&self) -> bool {
        const CLASSES: [&str; 12] = [
            "0A", // feature not supported
            "21", // cardinality violation
            "22", // data exception
            "23", // integrity constraint violation
            "2B", // dependent objects still exist
            "2F", // SQL routine exception
            "38", // external routine exception
            "3F", // invalid schema name
            "42", // syntax error or access rule violation
            "44", // WITH CHECK OPTION violation
            "54", // program limit exceeded
            "P0", // PL/pgSQL error
        ];
        let code = self.state.as_ref().map_or("", SqlState::code);
        CLASSES.iter().any(|class| code.starts_with(class))
    }
}

/// Connects on demand, and again after a failure.
#[derive(Clone)]
pub(crate) struct Pool {
    connections: managed::Pool<Connector>,
    /// How long to wait for a connection, and for each answer.
    patience: Duration,
    label: Arc<str>,
}

pub(crate) struct Connection {
    /// Until it is dropped.
    client: Option<Object<Connector>>,
    pool: Pool,
    awaits_answer: bool,
    pub(crate) in_transaction: bool,
    pub(crate) patience: Duration,
}

impl Pool {
    pub(crate) fn new(url: &PostgresUrl, size: usize, patience: Duration) -> Self {
        let connections = managed::Pool::builder(Connector(url.clone())).max_size(size).build();
        let connections = connections.expect("it has no time-outs of its own");
        Self { connections, patience, label: url.to_string().into() }
    }

    pub(crate) fn url(&self) -> &PostgresUrl {
        &self.connections.manager().0
    }

    pub(crate) async fn connect(&self) -> Result<Connection, Failure> {
        let patience = self.patience + self.url().search_time();
        match timeout(patience, self.connections.get()).await {
            Ok(Ok(client)) => Ok(Connection {
                client: Some(client),
                pool: self.clone(),
                awaits_answer: false,
                in_transaction: false,
                patience: self.patience,
            }),
            Ok(Err(PoolError::Backend(cause))) => {
                Err(Failure { state: None, text: format!("{self}: {cause}") })
            }
            Ok(Err(error)) => Err(Failure { state: None, text: format!("{self}: {error}") }),
            Err(_) => Err(self.silence()),
        }
    }

    fn failure(&self, error: &tokio_postgres::Error) -> Failure {
        Failure { state: error.code().cloned(), text: format!("{self}: {}", cause_of(error)) }
    }

    /// Whatever has swallowed one connection has probably swallowed the idle ones too.
    fn silence(&self) -> Failure {
        self.connections.retain(|_, _| false);
        Failure { state: None, text: format!("{self}: no answer in time") }
    }
}

/// An error's text, without the server's details and hints, which may quote stored values.
pub(super) fn cause_of(error: &tokio_postgres::Error) -> String {
    let message = error.as_db_error().map(|error| error.message().to_owned());
    message.unwrap_or_else(|| pico_runtime::with_causes(error))
}

impl Connection {
    /// One statement, in one round trip.
    pub(crate) async fn query(
        &mut self,
        sql: &str,
        values: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<Vec<Row>, Failure> {
        self.exchange(async |client| client.query_typed(sql, values).await).await
    }

    /// One statement, between the script `begin` and a commit, all in one round trip.
    pub(crate) async fn query_within(
        &mut self,
        begin: &str,
        sql: &str,
        values: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<Vec<Row>, Failure> {
        self.exchange(async |client| {
            // Each is sent when it is first polled. After an error, the commit rolls back.
            let (begin, commit) = (client.batch_execute(begin), client.batch_execute("COMMIT"));
            let (begun, rows, ended) = join3(begin, client.query_typed(sql, values), commit).await;
            begun.and(rows).and_then(|rows| ended.map(|()| rows))
        })
        .await
    }

    /// Statements without values. Unless they begin a transaction, they are one.
    pub(crate) async fn script(&mut self, sql: &str) -> Result<(), Failure> {
        self.exchange(async |client| client.batch_execute(sql).await).await
    }

    async fn exchange<T>(
        &mut self,
        ask: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, Failure> {
        let client = &self.client.as_ref().expect("it is there until dropped").client;
        self.awaits_answer = true;
        let answer = timeout(self.patience, ask(client)).await.map_err(|_| self.pool.silence())?;
        // A primary that has become a standby must not keep its connections.
        self.awaits_answer = answer
            .as_ref()
            .is_err_and(|error| error.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION));
        answer.map_err(|error| self.pool.failure(&error))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.awaits_answer || self.in_transaction {
            drop(self.client.take().map(Object::take));
        }
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.label)
    }
}
