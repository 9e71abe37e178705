//! What every listener shares, whichever protocol it speaks.

mod intake;
mod listener;
mod tls;
mod unsent;

pub use intake::{Busy, Intake, Share};
pub use listener::{Arrival, Capacity, Listener, Socket};
pub use tls::{Identity, Trust};
pub use unsent::{Charge, Unsent};
