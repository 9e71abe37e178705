//! What every listener shares, whichever protocol it speaks.

mod buffers;
mod capacity;
mod intake;
mod listener;
mod places;
mod socket;
mod tls;

pub use buffers::{Accounts, Buffers};
pub use capacity::Capacity;
pub use intake::Intake;
pub use listener::{Arrival, Listener};
pub use places::{Place, Places};
pub use socket::Socket;
pub use tls::{Identity, Trust};
