//! What every listener shares, whichever protocol it speaks.

mod buffers;
mod intake;
mod listener;
mod socket;
mod tls;

pub use buffers::{Accounts, Buffers};
pub use intake::Intake;
pub use listener::{Arrival, Capacity, Listener};
pub use socket::Socket;
pub use tls::{Identity, Trust};
