//! Real nodes on one thread, with paused time, under faults that follow from a seed.
//!
//! | variable | meaning |
//! | --- | --- |
//! | `PICO_SIM_SEEDS=A..B` | the seeds to run |
//! | `PICO_SIM_MINUTES=N` | stop after this long, if the seeds last |
//! | `PICO_SIM_THREADS=N` | how many seeds run at once; by default, one for each core |
//! | `PICO_SIM_TRACE=1` | print what happens, with `--nocapture` |

#![recursion_limit = "256"]

mod apps;
mod client;
mod cluster;
mod compacted;
mod history;
mod kafka;
mod losses;
mod nemesis;
mod network;
mod plans;
mod postgres;
mod queues;
mod restores;
mod run;
mod shared_streams;
mod subscribers;
mod tenants;
mod transactions;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use crate::cluster::Sim;
use crate::run::Scenario;

const NODE_FAULTS: Scenario = |sim| Box::pin(run::node_faults(sim));
const LOST_DATA: Scenario = |sim| Box::pin(losses::lost_data(sim));
const LOST_DATABASE: Scenario = |sim| Box::pin(restores::lost_database(sim));
const TRANSACTIONS: Scenario = |sim| Box::pin(transactions::under_node_faults(sim));
const RESTORED_TRANSACTIONS: Scenario = |sim| Box::pin(transactions::under_restores(sim));
const QUEUES: Scenario = |sim| Box::pin(queues::under_node_faults(sim));
const RESTORED_QUEUES: Scenario = |sim| Box::pin(queues::under_restores(sim));
const APPS: Scenario = |sim| Box::pin(apps::under_node_faults(sim));
const RESTORED_APPS: Scenario = |sim| Box::pin(apps::under_restores(sim));

fn variable(name: &str) -> Option<String> {
    std::env::var(format!("PICO_SIM_{name}")).ok()
}

/// A loop that never waits keeps simulated time from passing, so only real time can catch it.
fn watched(scenario: Scenario, seed: u64) -> Option<run::Outcome> {
    let (sender, outcome) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send(run::run(scenario, || Sim::new(seed)).ok()));
    let outcome = outcome.recv_timeout(Duration::from_secs(180));
    outcome.inspect_err(|_| println!("seed {seed} spins without letting time pass")).ok()?
}

/// Runs the seeds that are asked for, or else those of CI, which must lead to each of `expected`.
#[expect(clippy::disallowed_methods, reason = "the budget is real time")]
fn run_seeds(scenario: Scenario, in_ci: std::ops::Range<u64>, expected: &[&str]) {
    let range = |text: String| {
        let (first, end) =
            text.split_once("..").expect("PICO_SIM_SEEDS is a range, such as 0..1000");
        first.parse().unwrap()..end.parse().unwrap()
    };
    let seeds = variable("SEEDS").map_or(in_ci.clone(), range);
    let minutes = variable("MINUTES").map_or(f64::INFINITY, |text| text.parse().unwrap());
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = variable("THREADS").map_or(cores, |text| text.parse().unwrap());
    let (began, next, failed) =
        (std::time::Instant::now(), AtomicU64::new(seeds.start), Mutex::new(Vec::new()));
    let totals = Mutex::new(history::Counts::new());
    let work = || {
        while failed.lock().is_empty() && began.elapsed().as_secs_f64() < minutes * 60.0 {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if seed >= seeds.end {
                return;
            }
            match watched(scenario, seed) {
                Some(outcome) => outcome
                    .counts
                    .into_iter()
                    .for_each(|(what, count)| *totals.lock().entry(what).or_default() += count),
                None => failed.lock().push(seed),
            }
        }
    };
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let (failed, totals) = (failed.into_inner(), totals.into_inner());
    println!(
        "seeds {}..{} in {:.0?}: {totals:#?}",
        seeds.start,
        next.into_inner().min(seeds.end),
        began.elapsed()
    );
    assert!(
        failed.is_empty(),
        "these seeds failed: {failed:?}; run one with PICO_SIM_SEEDS=N..N+1 PICO_SIM_TRACE=1"
    );
    for what in expected.iter().filter(|_| seeds == in_ci) {
        assert!(totals.contains_key(what), "the faults no longer lead to: {what}");
    }
}

#[test]
fn every_seed_keeps_the_invariants() {
    let expected = [
        "fenced",
        "replaced",
        "duplicate",
        "in doubt",
        "expired",
        "forked",
        "transferred",
        "stale answer withheld",
        "delivered again",
        "worker fenced",
        "claimed from every owner",
        "claimed past an owner",
        "produced over Kafka",
        "duplicate over Kafka",
        "consumed over Kafka",
        "overtaken by a trim",
        "committed",
        "rebalanced",
        "member left",
        "member expelled",
        "stale commit refused",
        "assigned by pattern",
        "partition revoked",
        "answer missed",
        "incremental member left",
        "incremental member expelled",
        "static member away",
        "stale epoch refused",
        "new coordinator, no rebalance",
        "cleaned under faults",
        "tombstone removed",
        "gap at the end",
        "table replayed",
        "compacted stream trimmed",
        "compacted fork",
        "fork kept what its source lost",
        "fully cleaned",
    ];
    run_seeds(NODE_FAULTS, 0..64, &expected);
}

#[test]
fn no_seed_carries_on_over_lost_data() {
    let expected = [
        "stopped while running",
        "refused at start",
        "refused a batch",
        "refused a copy",
        "set aside",
        "lost nothing",
    ];
    run_seeds(LOST_DATA, 0..60, &expected);
}

#[test]
fn every_seed_comes_back_from_its_bucket() {
    let expected = [
        "restored",
        "struck during a restore",
        "had an image",
        "stopped by a restore or a loss",
        "duplicate",
        "forked",
        "cleaned under faults",
        "tombstone removed",
        "table replayed",
        "compacted fork",
        "fork kept what its source lost",
        "fully cleaned",
    ];
    run_seeds(LOST_DATABASE, 0..20, &expected);
}

#[test]
fn transactions_stay_whole_under_faults() {
    let expected = [
        "appended atomically",
        "atomic append in doubt",
        "atomic append refused",
        "atomic append repeated",
        "created atomically",
        "classic commit",
        "KIP-890 commit",
        "commit in doubt",
        "transaction aborted",
        "transaction abandoned",
        "producer fenced",
        "straggler sent",
        "aborted batch dropped",
        "offset unstable",
        "output trimmed",
        "backup restored",
    ];
    run_seeds(TRANSACTIONS, 0..12, &expected);
}

#[test]
fn transactions_stay_whole_through_restores() {
    let expected = [
        "restored",
        "appended atomically",
        "atomic append repeated",
        "classic commit",
        "KIP-890 commit",
        "producer fenced",
        "backup restored",
    ];
    run_seeds(RESTORED_TRANSACTIONS, 0..6, &expected);
}

#[test]
fn queues_account_for_every_record_under_faults() {
    let expected = [
        "offered alone",
        "records came with a wake",
        "claimed with an ack",
        "lease extended",
        "released with a delay",
        "wake ended unacknowledged",
        "worker went silent",
        "lapsed lease fenced",
        "one cursor sought",
        "all cursors sought",
        "poison set aside",
        "set aside again",
    ];
    run_seeds(QUEUES, 0..4, &expected);
}

#[test]
fn queues_account_for_every_record_through_restores() {
    let expected = ["restored", "lapsed lease fenced", "offered alone", "poison set aside"];
    run_seeds(RESTORED_QUEUES, 0..3, &expected);
}

#[test]
fn watches_attributes_and_snapshots_hold_under_faults() {
    let expected = [
        "watch resumed",
        "watch resumed from a later time",
        "watch lost its node",
        "watch overtaken by a trim",
        "delete watched",
        "erased",
        "attributes merged",
        "stale merge refused",
        "snapshot trimmed",
        "usage summed",
        "transferred",
    ];
    run_seeds(APPS, 0..2, &expected);
}

#[test]
fn watches_attributes_and_snapshots_hold_through_restores() {
    let expected = [
        "restored",
        "watch resumed from a later time",
        "watch lost its node",
        "erased",
        "attributes merged",
        "snapshot trimmed",
    ];
    run_seeds(RESTORED_APPS, 0..4, &expected);
}

#[test]
fn the_same_seed_gives_the_same_trace() {
    for scenario in [NODE_FAULTS, LOST_DATA, LOST_DATABASE, TRANSACTIONS] {
        let traces = [1, 2, 1, 2].map(|seed| run::run(scenario, || Sim::new(seed)).unwrap().trace);
        assert!(traces[..2] == traces[2..] && traces[0] != traces[1], "{traces:?}");
    }
}
