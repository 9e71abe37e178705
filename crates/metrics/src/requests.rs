//! Requests from clients. Their series are made beforehand, so that counting one looks nothing up.

use prometheus::{Histogram, IntCounter};
use tokio::time::Instant;

use crate::Maker;

const PROTOCOLS: [&str; 4] = ["pico", "ds", "kafka", "admin"];
const OPERATIONS: [&str; 4] = ["append", "read", "follow", "other"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Pico,
    Ds,
    Kafka,
    Admin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Append,
    Read,
    /// A read that may wait for records, so that its time says little of the node.
    Follow,
    Other,
}

/// In rising order of concern.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    #[default]
    Done,
    ClientError,
    ServerError,
}

pub struct Requests([[Series; OPERATIONS.len()]; PROTOCOLS.len()]);

struct Series {
    total: IntCounter,
    seconds: Histogram,
    client_errors: IntCounter,
    server_errors: IntCounter,
}

impl Requests {
    pub(crate) fn new(new: &Maker) -> Self {
        let labels = ["protocol", "operation", "fault"];
        let total = new.counters("requests_total", "Requests that were answered", &labels[..2]);
        let seconds = new.histograms(
            "request_duration_seconds",
            "From a request's start to its answer's",
            &labels[..2],
        );
        let errors = new.counters(
            "request_errors_total",
            "Requests that were answered with an error",
            &labels,
        );
        Self(PROTOCOLS.map(|protocol| {
            OPERATIONS.map(|operation| Series {
                total: total.with_label_values(&[protocol, operation]),
                seconds: seconds.with_label_values(&[protocol, operation]),
                client_errors: errors.with_label_values(&[protocol, operation, "client"]),
                server_errors: errors.with_label_values(&[protocol, operation, "server"]),
            })
        }))
    }

    pub fn count(
        &self,
        protocol: Protocol,
        operation: Operation,
        began: Instant,
        outcome: Outcome,
    ) {
        let series = &self.0[protocol as usize][operation as usize];
        series.total.inc();
        series.seconds.observe(began.elapsed().as_secs_f64());
        match outcome {
            Outcome::Done => {}
            Outcome::ClientError => series.client_errors.inc(),
            Outcome::ServerError => series.server_errors.inc(),
        }
    }
}

impl Outcome {
    pub fn of_status(status: u16) -> Self {
        match status {
            ..400 => Self::Done,
            400..500 => Self::ClientError,
            500.. => Self::ServerError,
        }
    }
}
