//! What every listener shares, whichever protocol it speaks.

mod intake;
mod listener;
mod socket;
mod tls;
mod unsent;

pub use intake::{Busy, Intake, Share};
pub use listener::{Arrival, Capacity, Listener};
pub use socket::Socket;
pub use tls::{Identity, Trust};
pub use unsent::{Charge, Unsent};
