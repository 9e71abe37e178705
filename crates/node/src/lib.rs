//! A whole node: stores, engine and listeners, wired together. Nothing is decided here.

mod address;
mod config;
mod node;

pub use config::Config;
pub use node::{Node, NodeError};
