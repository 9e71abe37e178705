//! SQLite: one connection that writes, a few that read, and a lock that keeps other processes out.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::select_all;
use pico_runtime::{create_folder, offload};
use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ErrorCode, ToSql, params_from_iter};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::translate::translate;
use super::{Access, Database, Dialect, Output, Session, Value};
use crate::MetaError;

const READERS: usize = 2;

/// A SQLite database.
pub struct Sqlite {
    writer: Arc<Mutex<Handle>>,
    readers: Vec<Arc<Mutex<Handle>>>,
    /// `None` if it is in memory.
    path: Option<PathBuf>,
}

struct Handle {
    connection: Connection,
    translated: BTreeMap<(usize, usize), String>,
    file: Option<Arc<OpenFile>>,
}

/// What the connections to one file share.
struct OpenFile {
    /// Held for as long as any connection is.
    _lock: File,
    has_changed: AtomicBool,
}

/// The last connection to close folds SQLite's own WAL into the file, and deletes it with whatever
/// follows a damaged page. A start that was refused must leave that for someone to mend.
impl Drop for Handle {
    fn drop(&mut self) {
        if self.file.as_ref().is_some_and(|file| !file.has_changed.load(Ordering::Relaxed)) {
            let _ = self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        }
    }
}

impl Sqlite {
    /// Opens or creates a database file, and refuses if another process has it.
    pub fn open(path: &Path) -> Result<Self, MetaError> {
        let unusable = |error: &dyn fmt::Display| {
            MetaError::Unusable(format!("cannot open {}: {error}", path.display()))
        };
        let lock = lock(path).map_err(|error| match error {
            TryLockError::WouldBlock => MetaError::Unusable(format!(
                "another process is using {}; stop it, or give this one its own --meta-url and --storage",
                path.display()
            )),
            TryLockError::Error(error) => unusable(&error),
        })?;
        let file = Arc::new(OpenFile { _lock: lock, has_changed: AtomicBool::new(false) });
        let handle = |pragmas: &str| {
            let connection = Connection::open(path).map_err(|error| unusable(&error))?;
            let handle =
                Handle { connection, translated: BTreeMap::new(), file: Some(file.clone()) };
            handle.connection.execute_batch(pragmas).map_err(|error| {
                match MetaError::from(error) {
                    MetaError::Unavailable(cause) | MetaError::Refused(cause) => unusable(&cause),
                    error => error,
                }
            })?;
            handle.shared()
        };
        let writer = handle(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
             PRAGMA secure_delete = ON; PRAGMA cache_size = -16384; PRAGMA temp_store = MEMORY;
             PRAGMA wal_autocheckpoint = 4096; PRAGMA journal_size_limit = 33554432",
        )?;
        let readers =
            (0..READERS).map(|_| handle("PRAGMA query_only = ON; PRAGMA temp_store = MEMORY"));
        let readers = readers.collect::<Result<_, MetaError>>()?;
        Ok(Self { writer, readers, path: Some(path.to_owned()) })
    }

    /// A database that lasts as long as this value.
    pub fn in_memory() -> Result<Self, MetaError> {
        let connection = Connection::open_in_memory()?;
        let writer = Handle { connection, translated: BTreeMap::new(), file: None }.shared()?;
        let readers = vec![writer.clone()];
        Ok(Self { writer, readers, path: None })
    }
}

/// Locks a file beside the database, where its real path leads. SQLite's own locks would be lost
/// if this process opened and closed the database file itself.
fn lock(path: &Path) -> Result<File, TryLockError> {
    let open = || {
        let path = std::path::absolute(path)?;
        path.parent().map(create_folder).transpose()?;
        File::create(path.canonicalize().unwrap_or(path).with_added_extension("lock"))
    };
    let file = open().map_err(TryLockError::Error)?;
    file.try_lock().map(|()| file)
}

impl Handle {
    fn shared(self) -> Result<Arc<Mutex<Self>>, MetaError> {
        self.connection.set_prepared_statement_cache_capacity(256);
        // Otherwise a statement whose LIMIT is a parameter is compiled anew each time that it runs.
        self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        Ok(Arc::new(Mutex::new(self)))
    }

    fn commit(&self) -> rusqlite::Result<()> {
        if let Some(file) = self.file.as_ref().filter(|_| self.connection.total_changes() > 0) {
            file.has_changed.store(true, Ordering::Relaxed);
        }
        self.execute("COMMIT")
    }

    fn execute(&self, sql: &str) -> rusqlite::Result<()> {
        self.connection.prepare_cached(sql)?.execute([]).map(drop)
    }

    fn begin(&self, access: Access) -> rusqlite::Result<()> {
        if !self.connection.is_autocommit() {
            self.execute("ROLLBACK")?; // the last session was dropped
        }
        if access == Access::Write { self.execute("BEGIN IMMEDIATE") } else { Ok(()) }
    }

    fn run(&mut self, sql: &'static str, input: Vec<Vec<Value>>) -> rusqlite::Result<Output> {
        let key = (sql.as_ptr().addr(), sql.len());
        let sql = self.translated.entry(key).or_insert_with(|| translate(sql));
        // The rows of one statement see one snapshot, and share the cost of taking it.
        let many = input.len() > 1 && self.connection.is_autocommit();
        let _snapshot = many.then(|| self.connection.unchecked_transaction()).transpose()?;
        let mut statement = self.connection.prepare_cached(sql)?;
        let columns: Arc<[_]> = statement.column_names().map(str::to_owned).collect();
        let mut output = Vec::new();
        for values in input {
            let mut rows = statement.query(params_from_iter(values))?;
            while let Some(row) = rows.next()? {
                // Collecting results would grow the row a step at a time.
                let mut values = Vec::with_capacity(columns.len());
                for column in 0..columns.len() {
                    values.push(value(row.get_ref(column)?)?);
                }
                output.push(values);
            }
        }
        Ok(Output { columns, rows: output })
    }
}

fn value(cell: ValueRef<'_>) -> rusqlite::Result<Value> {
    Ok(match cell {
        ValueRef::Text(_) => Value::Text(Some(cell.as_str()?.to_owned())),
        ValueRef::Blob(bytes) => Value::Bytes(Some(Bytes::copy_from_slice(bytes))),
        _ => Value::Integer(cell.as_i64_or_null()?),
    })
}

impl ToSql for Value {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Integer(number) => number.to_sql(parameter),
            Self::Text(text) => text.to_sql(parameter),
            Self::Bytes(bytes) => bytes.as_deref().to_sql(parameter),
        }
    }
}

impl From<rusqlite::Error> for MetaError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Self::Corrupt(error.to_string())
            }
            // `Unknown` is SQLite's plain error, as for a missing table.
            Some(
                ErrorCode::Unknown
                | ErrorCode::ConstraintViolation
                | ErrorCode::TypeMismatch
                | ErrorCode::TooBig
                | ErrorCode::ReadOnly,
            )
            | None => Self::Refused(error.to_string()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

#[async_trait]
impl Database for Sqlite {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn is_exclusive(&self) -> bool {
        true
    }

    fn file(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    async fn begin(&self, access: Access) -> Result<Box<dyn Session>, MetaError> {
        let handle = match access {
            Access::Write | Access::Heartbeat => self.writer.clone().lock_owned().await,
            // Whichever is free first, so that a long query holds up no short one.
            Access::Read => {
                select_all(self.readers.iter().map(|reader| Box::pin(reader.clone().lock_owned())))
                    .await
                    .0
            }
        };
        Ok(Box::new(SqliteSession { handle: Some(handle), begin: Some(access) }))
    }
}

struct SqliteSession {
    /// Away while a blocking thread works with it.
    handle: Option<OwnedMutexGuard<Handle>>,
    /// Beginning waits for the first statement, which saves a trip to that thread.
    begin: Option<Access>,
}

impl SqliteSession {
    async fn with_handle<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Handle) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, MetaError> {
        let mut handle =
            self.handle.take().expect("a session is not used after a cancelled statement");
        let begin = self.begin.take();
        let (handle, result) = offload(move || {
            let begun = begin.map_or(Ok(()), |access| handle.begin(access));
            let result = begun.and_then(|()| work(&mut handle));
            (handle, result)
        })
        .await;
        self.handle = Some(handle);
        Ok(result?)
    }
}

#[async_trait]
impl Session for SqliteSession {
    async fn run(&mut self, sql: &'static str, rows: Vec<Vec<Value>>) -> Result<Output, MetaError> {
        self.with_handle(move |handle| handle.run(sql, rows)).await
    }

    async fn script(&mut self, sql: &'static str) -> Result<(), MetaError> {
        self.with_handle(move |handle| handle.connection.execute_batch(sql)).await
    }

    async fn commit(mut self: Box<Self>) -> Result<(), MetaError> {
        self.with_handle(|handle| handle.commit()).await
    }
}

impl fmt::Display for Sqlite {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "sqlite:{}",
            self.path.as_deref().unwrap_or(Path::new(":memory:")).display()
        )
    }
}
