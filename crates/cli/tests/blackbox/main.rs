//! The real `pico` binary, used as its users use it. One test binary, so that it links once.
//!
//! Tests that need an outside program are ignored, and `scripts/test` runs them.

mod admin_api;
mod admin_streams;
mod allocations;
mod app;
mod append_command;
mod atomic;
mod auth;
mod bad_input;
mod cleaning;
mod client;
mod cluster;
mod cluster_faults;
mod commands;
mod dashboard_faults;
mod deploy;
mod disk;
mod ds;
mod ds_suites;
mod full_disk;
mod groups;
mod harness;
mod health;
mod kafka;
mod kill;
mod lag;
mod limits;
mod live_reads;
mod losses;
mod memory;
mod observing;
mod postgres;
mod protocol;
mod remote;
mod remote_start;
mod restore;
mod sdk;
mod serve;
mod subscriptions;
mod tls;
mod wal_changes;
mod web;
