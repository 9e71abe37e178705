//! The start of a connection when auth is on: SASL, with a token's id as the user name and the token as the
//! password. Until that succeeds, nothing else is served but ApiVersions.

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Decodable;
use pico_auth::scram::{BadMessage, Challenge, Mechanism};
use pico_auth::{Audience, Caller, Credentials, Denied};
use pico_net::Socket;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::api::versions::{self, Opening};
use crate::error::{Fatal, text};
use crate::{Broker, wire};

const PLAIN: &str = "PLAIN";
const FRAME_MAX_BYTES: u32 = 16 << 10;

/// The message that a login awaits.
enum Awaited {
    Password,
    ScramRequest(Mechanism),
    ScramProof(Challenge),
}

enum Step {
    Next(Awaited),
    Done(Caller),
}

pub(crate) async fn log_in(broker: &Broker, socket: &mut Socket) -> Result<Caller, Fatal> {
    let (header, request) =
        next_request::<SaslHandshakeRequest>(broker, socket, ApiKey::SaslHandshake).await?;
    let scram = Mechanism::ALL.into_iter().find(|known| known.name() == request.mechanism.as_str());
    let awaited = scram
        .map(Awaited::ScramRequest)
        .or((request.mechanism.as_str() == PLAIN).then_some(Awaited::Password));
    let mechanisms = Vec::from_iter([PLAIN].into_iter().chain(Mechanism::ALL.map(Mechanism::name)));
    let response = SaslHandshakeResponse::default()
        .with_error_code(if awaited.is_some() { 0 } else { Code::UnsupportedSaslMechanism.code() })
        .with_mechanisms(mechanisms.iter().map(|&name| name.into()).collect());
    send(
        socket,
        &wire::encode_response(header.correlation_id, &response, header.request_api_version)?,
    )
    .await?;
    let mut awaited = awaited.ok_or_else(|| {
        Fatal::Refused(format!("the SASL mechanisms are {}", mechanisms.join(", ")))
    })?;
    loop {
        // After version 0 of the handshake, messages come and go in bare frames.
        let step = if header.request_api_version == 0 {
            let (reply, step) = take(broker, awaited, &read_frame(socket).await?).await??;
            send(socket, &[&(reply.len() as u32).to_be_bytes(), reply.as_bytes()].concat())
                .await
                .map(|()| step)?
        } else {
            authenticate(broker, socket, awaited).await?
        };
        awaited = match step {
            Step::Next(awaited) => awaited,
            Step::Done(caller) => return Ok(caller),
        };
    }
}

async fn authenticate(
    broker: &Broker,
    socket: &mut Socket,
    awaited: Awaited,
) -> Result<Step, Fatal> {
    let (header, request) =
        next_request::<SaslAuthenticateRequest>(broker, socket, ApiKey::SaslAuthenticate).await?;
    let (taken, response) =
        (take(broker, awaited, &request.auth_bytes).await?, SaslAuthenticateResponse::default());
    let response = match &taken {
        Ok((reply, _)) => response.with_auth_bytes(reply.clone().into()),
        Err(denied) => response
            .with_error_code(Code::SaslAuthenticationFailed.code())
            .with_error_message(Some(text(denied))),
    };
    send(
        socket,
        &wire::encode_response(header.correlation_id, &response, header.request_api_version)?,
    )
    .await?;
    Ok(taken?.1)
}

/// Answers ApiVersions until a request of this kind comes.
async fn next_request<R: Decodable>(
    broker: &Broker,
    socket: &mut Socket,
    wanted: ApiKey,
) -> Result<(RequestHeader, R), Fatal> {
    loop {
        let mut frame = read_frame(socket).await?;
        let reply = match versions::open(broker, &mut frame)? {
            Opening::Served(key, header) if key == wanted => {
                let request = wire::decode(&mut frame, header.request_api_version)?;
                return Ok((header, request));
            }
            Opening::Served(
                ApiKey::ApiVersions,
                RequestHeader { correlation_id, request_api_version: version, .. },
            ) => wire::encode_response(
                correlation_id,
                &versions::response(broker, version),
                version,
            )?,
            Opening::Served(key, _) => {
                return Err(Fatal::Refused(format!(
                    "it sent {key:?} before it had logged in with SASL"
                )));
            }
            Opening::TooNew(reply) => reply,
        };
        send(socket, &reply).await?;
    }
}

/// Returns the reply to one message. A node that is starting, or cannot check tokens, closes instead of saying no,
/// since clients give up after a no.
async fn take(
    broker: &Broker,
    awaited: Awaited,
    message: &[u8],
) -> Result<Result<(String, Step), Denied>, Fatal> {
    let engine = broker.engine().await?;
    let authenticate = async |credentials: Credentials<'_>| {
        broker.authority.authenticate(&engine, credentials, Audience::Kafka).await
    };
    let refusal = |reason: BadMessage| Denied::Unauthenticated(reason.to_string());
    let taken = async {
        match awaited {
            Awaited::Password => {
                let parts: Vec<_> =
                    str::from_utf8(message).unwrap_or_default().split('\0').collect();
                let [_on_behalf_of, id, token] = parts[..] else {
                    return Err(Denied::Unauthenticated(
                        "that is not a message of SASL PLAIN".to_owned(),
                    ));
                };
                Ok((
                    String::new(),
                    Step::Done(authenticate(Credentials::Login { id, token }).await?),
                ))
            }
            Awaited::ScramRequest(mechanism) => {
                let challenge = Challenge::new(mechanism, message).map_err(refusal)?;
                Ok((challenge.message(), Step::Next(Awaited::ScramProof(challenge))))
            }
            Awaited::ScramProof(challenge) => {
                let proof = challenge.answer(message).map_err(refusal)?;
                let caller = authenticate(Credentials::Scram(&proof)).await?;
                Ok((
                    caller.token().and_then(|record| proof.verify(record)).unwrap_or_default(),
                    Step::Done(caller),
                ))
            }
        }
    };
    match taken.await {
        Err(Denied::Unchecked) => Err(Denied::Unchecked.into()),
        taken => Ok(taken),
    }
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
