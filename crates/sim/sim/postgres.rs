//! The actors and checks of `node_faults`, once, in real time and on a real Postgres, where the
//! transactions of different nodes overlap. The seed decides the settings, but not the run.

use std::time::Duration;

use pico_testkit::PostgresServer;
use tokio::runtime::Builder;

use crate::NODE_FAULTS;
use crate::cluster::{Pace, Sim};
use crate::run::{catch_panics, play};

const PACE: Pace = Pace {
    faults_last: Duration::from_secs(15),
    calm_max_ms: 6000,
    patience: Duration::from_secs(90),
};

#[test]
#[ignore = "needs Postgres"]
fn the_invariants_hold_on_postgres() {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let outcome = catch_panics(&runtime, async {
        let server = PostgresServer::start().await;
        let mut sim = Sim::new(1);
        (sim.pace, sim.postgres_port) = (PACE, Some(server.port));
        *sim.trouble.lock() = 5;
        // The engine cuts the waits before a dead object's removal to a sixteenth of this.
        sim.world.config.purge_deadline = Duration::from_secs(24);
        play(NODE_FAULTS, sim).await
    });
    let counts = outcome.expect("the run failed; PICO_SIM_TRACE=1 prints what happens").counts;
    println!("{counts:#?}");
    for what in ["appended", "delivered", "produced over Kafka", "committed"] {
        assert!(counts.contains_key(what), "the run did not lead to: {what}");
    }
}
