//! Postgres's plan for each statement, on large tables whose statistics are missing or old.
//!
//! No list of statements is kept here. They are the string literals of `pico-meta`'s source and, for
//! those that are put together from parts, what simulated clusters send. A literal with a `LIMIT`
//! that is in neither fails the test.

mod faults;
mod recorder;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pico_meta::sql::{Access, Database, Sqlite, Value};
use pico_meta::{Meta, MetaError, PartitionId};
use pico_record::Offset;
use pico_testkit::PostgresServer;

use self::faults::{Schema, fault_of};
use self::recorder::{Examples, Recorder};
use crate::cluster::Sim;
use crate::{NODE_FAULTS, QUEUES};

/// The tables that have a row or a few for each node. Any other is taken to be large.
const SMALL_TABLES: &str = "log_head|node_epoch|heartbeat|commit_count|stream_count|snapshot|journal_tip\
    |hold|restore|migration|outbox_lock|object_count";

/// Parts of the statements that are meant to read a whole table.
const WHOLE_TABLES: [&str; 4] = [
    // The journal's rows last for seconds.
    "FROM pico.journal WHERE urgent = 1",
    // A restore runs these once.
    "SET next_offset = (SELECT h.next_offset",
    "SET tail = (SELECT h.next_offset",
    // There is a wake for each subscription, and a lease for each worker.
    "UNION SELECT subscription FROM pico.wake",
];

/// 20,000 rows in each table. A column that may be null mostly is.
const FILL: &str = "DO $$ DECLARE t record; BEGIN
    FOR t IN SELECT table_name AS name, string_agg(format('CASE WHEN %L OR n %% 10 = 0 THEN %s END', is_nullable = 'NO',
                 CASE data_type WHEN 'text' THEN 'n::text' WHEN 'bytea' THEN 'int8send(n)' WHEN 'jsonb' THEN 'to_jsonb(n)'
                     WHEN 'timestamp with time zone' THEN 'now()' ELSE 'n' END), ', ' ORDER BY ordinal_position) AS cells
             FROM information_schema.columns WHERE table_schema = 'pico' AND table_name = ANY ('{LARGE}') GROUP BY 1 LOOP
        EXECUTE format('INSERT INTO pico.%I OVERRIDING SYSTEM VALUE SELECT %s FROM generate_series(1::bigint, 20000) n', t.name, t.cells);
    END LOOP; END $$";

/// What Postgres believes of the tables, as their rows and pages when it last looked.
const BELIEFS: [(&str, i32, i32); 3] =
    [("never analyzed", -1, 0), ("vacuumed while empty", 0, 0), ("vacuumed while small", 20, 1)];

/// Every string literal under `folder`, and the text between them.
fn literals(folder: &Path) -> Vec<&'static str> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let of_path = |path: std::path::PathBuf| match path.is_dir() {
        true => literals(&path),
        false => std::fs::read_to_string(path).unwrap().leak().split('"').collect(),
    };
    paths.flat_map(of_path).collect()
}

/// What short simulations send, and a few reads that they leave out.
async fn record() -> Examples {
    let examples = Arc::<Mutex<Examples>>::default();
    let recording = |inner| Arc::new(Recorder { inner, examples: examples.clone() });
    std::thread::scope(|scope| {
        for scenario in [NODE_FAULTS, QUEUES] {
            let sim = || {
                let mut sim = Sim::new(1);
                sim.pace.faults_last = Duration::from_secs(10);
                sim.world.database = recording(sim.world.database.clone());
                sim
            };
            scope.spawn(move || crate::run::run(scenario, sim).map(drop).unwrap());
        }
    });
    let meta = Meta::open(recording(Arc::new(Sqlite::in_memory().unwrap()))).await.unwrap();
    meta.streams.holdings(&[(PartitionId::default(), Offset(0))]).await.unwrap();
    meta.extents.starting_at(PartitionId::default(), Offset(0), 100).await.unwrap();
    examples.lock().clone()
}

/// The plan of a statement, sent as a node would send it. An `input` gets 1,000 rows.
async fn plan(database: &dyn Database, sql: &str, values: &[Value]) -> Result<String, MetaError> {
    let is_read = !sql.contains("FOR UPDATE") && sql.starts_with(['S', 'W']);
    let mut session = database.begin(if is_read { Access::Read } else { Access::Write }).await?;
    // What is added for the journal names its columns in SQLite's way.
    let sql = sql.split("RETURNING").next().unwrap();
    let rows = vec![values.to_vec(); if sql.contains("input(") { 1000 } else { 1 }];
    let output = session.run(format!("EXPLAIN (COSTS OFF) {sql}").leak(), rows).await;
    session.commit().await?;
    let line = |row: &Vec<Value>| match &row[0] {
        Value::Text(Some(text)) => format!("{text}\n"),
        other => panic!("{other:?}"),
    };
    Ok(output?.rows.iter().map(line).collect())
}

/// Numbers and texts with which Postgres accepts a literal, if it is a whole statement. Without
/// statistics, only a limit's value has a bearing on the plan.
async fn guess_values(database: &dyn Database, sql: &str) -> Option<Vec<Value>> {
    let count = match sql.split_once("input(") {
        Some((_, rest)) => rest.split_once(')')?.0.split(',').count(),
        None => (1..10).filter(|number| sql.contains(&format!("${number}"))).count(),
    };
    for texts in 0..1 << count.min(4) {
        let values = Vec::from_iter((0..count).map(|index| match texts >> index & 1 {
            0 => Value::Integer(Some(1000)),
            _ => Value::Text(Some("1".to_owned())),
        }));
        if plan(database, sql, &values).await.is_ok() {
            return Some(values);
        }
    }
    None
}

async fn statements(database: &dyn Database) -> Examples {
    let mut examples = record().await;
    examples.retain(|sql, _| sql.contains("pico."));
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../meta/src");
    // Those with braces are templates.
    for literal in literals(&source).into_iter().filter(|text| !text.contains('{')) {
        if examples.keys().any(|sql| sql.contains(literal)) {
            continue;
        }
        // A macro gives these their columns.
        let sql = if literal.trim_start().starts_with("FROM ") {
            format!("SELECT * {literal}").leak()
        } else {
            literal
        };
        let verbs = ["SELECT ", "WITH ", "INSERT ", "UPDATE ", "DELETE "];
        if verbs.iter().any(|verb| sql.starts_with(verb))
            && let Some(values) = guess_values(database, sql).await
        {
            examples.insert(sql, values);
        } else {
            assert!(!literal.contains("LIMIT "), "`record` must lead to this: {literal}");
        }
    }
    examples
}

async fn fill(server: &PostgresServer) -> Schema {
    let lines = async |sql: &str| Vec::from_iter(server.query(sql).await.lines().map(String::from));
    let large_tables = lines(&format!(
        "SELECT tablename FROM pg_tables WHERE schemaname = 'pico' AND tablename !~ '^({SMALL_TABLES})$'"
    ))
    .await;
    let fill = FILL.replace("LARGE", &large_tables.join(","));
    server.query(&format!("SET session_replication_role = replica; {fill}")).await;
    let conditions =
        "SELECT pg_get_expr(indpred, indrelid) FROM pg_index WHERE indpred IS NOT NULL";
    Schema { large_tables, indexed_conditions: lines(conditions).await }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn no_plan_grows_with_tables_that_postgres_has_not_analyzed() {
    let mut server = PostgresServer::start().await;
    server.crash().await;
    server.resume("autovacuum=off").await;
    let database = PostgresServer::database(server.port).await;
    Meta::open(database.clone()).await.unwrap();
    let (schema, statements) = (fill(&server).await, statements(&*database).await);

    for (sql, expected) in [
        ("SELECT id FROM pico.stream WHERE created_ms = 1", "reads all of stream"),
        ("SELECT id FROM pico.stream WHERE id > 1 ORDER BY created_ms LIMIT 9", "sorts"),
    ] {
        let plan = plan(&*database, sql, &[]).await.unwrap();
        assert!(fault_of(&plan, &schema).is_some_and(|it| it.starts_with(expected)), "{plan}");
    }

    let mut faults = Vec::new();
    for (belief, rows, pages) in BELIEFS {
        let tables = "relnamespace = 'pico'::regnamespace AND relkind = 'r'";
        let believe =
            format!("UPDATE pg_class SET reltuples = {rows}, relpages = {pages} WHERE {tables}");
        server.query(&believe).await;
        for (sql, values) in &statements {
            let plan = plan(&*database, sql, values).await.expect(sql);
            if let Some(fault) = fault_of(&plan, &schema)
                && !WHOLE_TABLES.iter().any(|part| sql.contains(part))
            {
                faults.push(format!("{sql}\n{fault}, which was {belief}:\n{plan}"));
            }
        }
    }
    println!("{} statements", statements.len());
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
