//! An open connection, with TLS or without.

use tokio::net::TcpStream;
use tokio_rustls::TlsStream;
use tokio_util::either::Either;

pub type Socket = Either<TcpStream, Box<TlsStream<TcpStream>>>;
