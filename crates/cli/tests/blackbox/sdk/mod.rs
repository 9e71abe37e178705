//! One list of scenarios for the Rust, TypeScript and Python clients, which `tests/sdk/README.md` describes.
//!
//! The clients run side by side on one cluster, each under its own prefix, so that one kill and one pause serve all.

mod driver;
mod errors;
mod gate;
mod outages;
mod rust;
mod stage;
mod streams;
mod suites;
mod tokens;
mod worker;

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::time::Instant;

use self::driver::{DRIVERS, Driver};
use self::outages::Outage;
use self::stage::{Nodes, Stage};

/// Runs scenarios at the same time, and gives a name for each that has failed.
macro_rules! run {
    ($stage:expr, $($scenario:path $([$argument:expr])?),+ $(,)?) => {
        join_all([$(
            outcome($stage, stringify!($scenario), $scenario($stage $(, $argument)?)).boxed_local()
        ),+])
    };
}

async fn outcome(stage: &Stage<'_>, name: &str, run: impl Future<Output = ()>) -> Option<String> {
    let (name, began) = (format!("{}: {name}", stage.driver.name), Instant::now());
    let has_passed = AssertUnwindSafe(run).catch_unwind().await.is_ok();
    println!("{name}: {} in {:.1?}", if has_passed { "ok" } else { "FAILED" }, began.elapsed());
    (!has_passed).then_some(name)
}

/// The scenarios that need every node. They come in groups, since a browser opens only six connections to a host.
async fn on_a_whole_cluster(stage: &Stage<'_>) -> Vec<Option<String>> {
    let plain = run!(
        stage,
        streams::a_stream_is_created_appended_to_read_closed_and_deleted,
        streams::the_newest_records_scroll_back_to_the_start,
        streams::attributes_are_merged_and_listed,
        streams::a_fork_goes_its_own_way_and_a_trim_moves_the_start,
        streams::an_atomic_append_stores_all_or_nothing,
        streams::a_listing_goes_through_every_page,
        streams::a_producer_stores_many_records_in_order,
    )
    .await;
    // These mostly wait. Beside those that keep the cores busy, a worker's short lease can run out.
    let lasting = run!(
        stage,
        tokens::a_token_reaches_the_owner_by_way_of_another_node,
        tokens::a_signed_token_grants_only_what_it_names,
        errors::a_refusal_has_its_code_and_leaves_no_doubt,
        errors::an_append_whose_answer_is_lost_is_in_doubt_or_stored_once,
        errors::a_producer_whose_answers_are_lost_stores_each_record_once,
        errors::a_node_that_is_only_slow_is_waited_for,
        errors::a_reader_and_a_watch_resume_after_503,
        worker::a_worker_fails_by_an_exception_and_keeps_its_lease,
    );
    let renewing = async {
        match stage.driver.name.as_str() {
            // The Rust client takes a token, and no callback.
            "rust" => Vec::new(),
            _ => run!(stage, tokens::a_token_is_renewed_when_it_is_refused_or_ends).await,
        }
    };
    let (lasting, renewing) = tokio::join!(lasting, renewing);
    [plain, lasting, renewing].concat()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs npm, Chromium, Python, Postgres and MinIO"]
async fn every_client_passes_the_scenarios_with_npm_chromium_python_postgres_and_minio() {
    let chosen = std::env::var("PICO_SDK_DRIVERS").unwrap_or_else(|_| DRIVERS.join(","));
    let drivers = Vec::from_iter(chosen.split(',').map(Driver::start));
    let nodes = Nodes::start().await;
    let stages = join_all(drivers.iter().map(|driver| Stage::new(&nodes, driver))).await;

    let mut outcomes = join_all(stages.iter().map(on_a_whole_cluster)).await;
    for (name, signal, endpoints) in
        [("kill", Signal::KILL, [2, 3, 1]), ("pause", Signal::STOP, [3, 2, 1])]
    {
        println!("{name} of node {}", endpoints[0]);
        let outage = Outage::new(name, endpoints, stages.len());
        let runs = stages.iter().map(|stage| {
            run!(stage, outages::a_lost_node_is_left_and_nothing_is_missed_or_repeated[&outage])
        });
        outcomes.extend(tokio::join!(join_all(runs), outage.strike(&nodes, signal)).0);
    }

    drop(stages);
    join_all(drivers.into_iter().map(Driver::finish)).await;
    let failed = Vec::from_iter(outcomes.into_iter().flatten().flatten());
    assert!(failed.is_empty(), "{failed:#?}");
}
