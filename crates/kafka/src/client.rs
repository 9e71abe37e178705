//! A bare connection to one broker. It knows frames, and nothing of leaders or retries.

use std::io;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::{
    RequestHeader, ResponseHeader, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use kafka_protocol::protocol::{HeaderVersion, Request};
use pico_auth::Token;
use pico_net::{Socket, Trust};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::wire::{self, LENGTH_BYTES};

const READ_BYTES: usize = 256 << 10;

pub struct Connection {
    socket: Socket,
    received: BytesMut,
    last_sent: i32,
    last_answered: i32,
}

impl Connection {
    pub async fn open(address: &str) -> io::Result<Self> {
        Self::open_with(address, None).await
    }

    /// Over TLS, if there are authorities to trust.
    pub async fn open_with(address: &str, trust: Option<&Trust>) -> io::Result<Self> {
        let tcp = TcpStream::connect(address).await?;
        tcp.set_nodelay(true)?;
        let socket = match trust.zip(crate::host_and_port(address)) {
            Some((trust, (host, _))) => trust.connect(host, tcp).await?,
            None => Socket::Left(tcp),
        };
        Ok(Self { socket, received: BytesMut::new(), last_sent: 0, last_answered: 0 })
    }

    pub async fn log_in(&mut self, token: &Token) -> io::Result<()> {
        self.call(&SaslHandshakeRequest::default().with_mechanism("PLAIN".into()), 1).await?;
        let message = format!("\0{}\0{}", token.id(), token.reveal());
        let response = self
            .call(&SaslAuthenticateRequest::default().with_auth_bytes(message.into()), 2)
            .await?;
        match response.error_code {
            0 => Ok(()),
            _ => Err(io::Error::other(response.error_message.unwrap_or_default().to_string())),
        }
    }

    pub async fn call<R: Request>(&mut self, request: &R, version: i16) -> io::Result<R::Response> {
        self.send(request, version).await?;
        self.receive::<R>(version).await
    }

    pub async fn send<R: Request>(&mut self, request: &R, version: i16) -> io::Result<()> {
        self.last_sent += 1;
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.last_sent)
            .with_client_id(Some("pico".into()));
        let frame = wire::encode((&header, R::header_version(version)), (request, version));
        self.send_bytes(&frame.map_err(io::Error::other)?).await
    }

    pub async fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.socket.write_all(bytes).await?;
        self.socket.flush().await
    }

    /// The next response, which is to a request of this kind. Cancelling it loses nothing.
    pub async fn receive<R: Request>(&mut self, version: i16) -> io::Result<R::Response> {
        let mut frame = self.receive_frame().await?;
        let header: ResponseHeader = wire::decode(&mut frame, R::Response::header_version(version))
            .map_err(io::Error::other)?;
        if header.correlation_id
            <= std::mem::replace(&mut self.last_answered, header.correlation_id)
        {
            return Err(io::Error::other("responses came out of order"));
        }
        wire::decode(&mut frame, version).map_err(io::Error::other)
    }

    /// The next frame, without its length.
    pub async fn receive_frame(&mut self) -> io::Result<Bytes> {
        loop {
            let length = self.received.first_chunk().map(|length| u32::from_be_bytes(*length));
            let end = LENGTH_BYTES + length.unwrap_or(0) as usize;
            if self.received.len() >= end {
                return Ok(self.received.split_to(end).freeze().slice(LENGTH_BYTES..));
            }
            self.received.reserve(READ_BYTES);
            if self.socket.read_buf(&mut self.received).await? == 0 {
                return Err(io::Error::new(
                    io::ErrorKind::UnexpectedEof,
                    "the broker closed the connection",
                ));
            }
        }
    }
}
