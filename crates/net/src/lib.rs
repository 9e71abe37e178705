//! What every listener shares, whichever protocol it speaks.

mod intake;
mod listener;
mod tls;

pub use intake::{Busy, Intake, Share};
pub use listener::{Arrival, Capacity, Listener, Socket};
pub use tls::{Identity, Trust};
