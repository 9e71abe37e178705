//! The start of a connection when auth is on: SASL PLAIN, with a token's id as the user name and
//! the token as the password. Until that succeeds, nothing else is served but ApiVersions.

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::*;
use pico_auth::{Audience, Caller, Credentials, Denied};
use pico_net::Socket;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::api::versions::{self, Opening};
use crate::error::{Fatal, text};
use crate::{Broker, wire};

const MECHANISM: &str = "PLAIN";
const FRAME_MAX_BYTES: u32 = 16 << 10;

pub(crate) async fn log_in(broker: &Broker, socket: &mut Socket) -> Result<Caller, Fatal> {
    let mut has_mechanism = false;
    loop {
        let mut frame = read_frame(socket).await?;
        let (key, header) = match versions::open(broker, &mut frame)? {
            Opening::Served(key, header) => (key, header),
            Opening::TooNew(reply) => {
                send(socket, &reply).await?;
                continue;
            }
        };
        let (id, version) = (header.correlation_id, header.request_api_version);
        match (key, has_mechanism) {
            (ApiKey::ApiVersions, _) => {
                send(socket, &wire::encode_response(id, &versions::response(broker), version)?)
                    .await?
            }
            (ApiKey::SaslHandshake, false) => {
                let request: SaslHandshakeRequest = wire::decode(&mut frame, version)?;
                has_mechanism = request.mechanism.as_str() == MECHANISM;
                let response = SaslHandshakeResponse::default()
                    .with_error_code(if has_mechanism {
                        0
                    } else {
                        Code::UnsupportedSaslMechanism.code()
                    })
                    .with_mechanisms(vec![MECHANISM.into()]);
                send(socket, &wire::encode_response(id, &response, version)?).await?;
                if !has_mechanism {
                    return Err(Fatal::Refused("the only SASL mechanism is PLAIN".to_owned()));
                } else if version == 0 {
                    // In that version the credentials come in a bare frame, and an empty one is "yes".
                    let caller = verify(broker, &read_frame(socket).await?).await??;
                    return send(socket, &[0; wire::LENGTH_BYTES]).await.map(|()| caller);
                }
            }
            (ApiKey::SaslAuthenticate, true) => {
                let request: SaslAuthenticateRequest = wire::decode(&mut frame, version)?;
                let caller = verify(broker, &request.auth_bytes).await?;
                let response = SaslAuthenticateResponse::default()
                    .with_error_code(
                        caller.as_ref().map_or(Code::SaslAuthenticationFailed.code(), |_| 0),
                    )
                    .with_error_message(caller.as_ref().err().map(text));
                send(socket, &wire::encode_response(id, &response, version)?).await?;
                return Ok(caller?);
            }
            _ => {
                return Err(Fatal::Refused(format!(
                    "it sent {key:?} before it had logged in with SASL PLAIN"
                )));
            }
        }
    }
}

/// A node that is starting closes instead of saying no, since clients give up after a no.
async fn verify(broker: &Broker, message: &[u8]) -> Result<Result<Caller, Denied>, Fatal> {
    let parts: Vec<_> = str::from_utf8(message).unwrap_or_default().split('\0').collect();
    let [_on_behalf_of, id, token] = parts[..] else {
        return Ok(Err(Denied::Unauthenticated("that is not a message of SASL PLAIN".to_owned())));
    };
    let (engine, credentials) = (broker.engine().await?, Credentials::Login { id, token });
    Ok(broker.authority.authenticate(&engine, credentials, Audience::Kafka).await)
}

async fn read_frame(socket: &mut Socket) -> Result<Bytes, Fatal> {
    let size_bytes = socket.read_u32().await?;
    if size_bytes > FRAME_MAX_BYTES {
        let reason =
            "before it had logged in, it sent over 16 KiB, or what is not Kafka's protocol";
        return Err(Fatal::Refused(reason.to_owned()));
    }
    let mut frame = vec![0; size_bytes as usize];
    socket.read_exact(&mut frame).await?;
    Ok(frame.into())
}

async fn send(socket: &mut Socket, frame: &[u8]) -> Result<(), Fatal> {
    socket.write_all(frame).await?;
    Ok(socket.flush().await?)
}
