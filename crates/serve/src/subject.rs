//! What a request's path is about, under its full name.

use std::borrow::Cow;

use matchit::Params;
use pico_auth::{Caller, Kind};
use pico_groups::GroupId;
use pico_record::wire::{ROUTES_ARE_KEPT, is_route};
use pico_record::{InvalidName, StreamName};

use crate::{ApiError, as_path, decode_segment};

/// What a route's placeholders stand for.
///
/// | placeholder | is |
/// | --- | --- |
/// | `stream` | a stream's path, without its first slash |
/// | `name` | a stream's path, with its first slash or without |
/// | `topic` | the same, or a Kafka topic |
/// | `group`, `token` | an id |
pub struct Subject<'a> {
    named: Named<'a>,
    params: Params<'a, 'a>,
}

enum Named<'a> {
    Nothing,
    Stream(StreamName),
    Group(GroupId),
    Token(Cow<'a, str>),
}

impl<'a> Subject<'a> {
    pub(crate) fn of(params: Params<'a, 'a>, caller: &Caller) -> Result<Self, ApiError> {
        let named = match params.iter().next() {
            Some(("stream", text)) => Named::Stream(stream_at(&["/", text].concat(), caller)?),
            Some(("name", text)) => Named::Stream(stream_named(&decode_segment(text)?, caller)?),
            Some(("topic", text)) => Named::Stream(stream_or_topic(&decode_segment(text)?)?),
            Some(("group", text)) => {
                Named::Group(GroupId::new(&caller.resolve(Kind::Group, &decode_segment(text)?))?)
            }
            Some(("token", text)) => Named::Token(decode_segment(text)?),
            _ => Named::Nothing,
        };
        Ok(Self { named, params })
    }

    /// Of the stream, the group or the token.
    pub fn name(&self) -> Option<&str> {
        match &self.named {
            Named::Nothing => None,
            Named::Stream(name) => Some(name.as_str()),
            Named::Group(id) => Some(id.as_str()),
            Named::Token(id) => Some(id),
        }
    }

    pub fn stream(&self) -> &StreamName {
        let Named::Stream(name) = &self.named else { unreachable!("this route names no stream") };
        name
    }

    pub fn group(&self) -> &GroupId {
        let Named::Group(id) = &self.named else { unreachable!("this route names no group") };
        id
    }

    /// What stands for any other placeholder. It is empty if the route has no such.
    pub fn segment(&self, placeholder: &str) -> Result<Cow<'a, str>, ApiError> {
        decode_segment(self.params.get(placeholder).unwrap_or_default())
    }
}

/// The stream at a percent-encoded path.
pub fn stream_at(path: &str, caller: &Caller) -> Result<StreamName, ApiError> {
    let name = decode_segment(path)?;
    if is_route(&name) {
        return Err(ApiError::bad_request(format!("{ROUTES_ARE_KEPT}, and this is none")));
    } else if !name.starts_with('/') {
        return Err(ApiError::bad_request(InvalidName::Relative));
    }
    StreamName::new(&caller.resolve(Kind::Stream, &name)).map_err(ApiError::bad_request)
}

/// `orders` means `/orders`.
pub fn stream_named(text: &str, caller: &Caller) -> Result<StreamName, ApiError> {
    StreamName::new(&caller.resolve(Kind::Stream, &as_path(text))).map_err(ApiError::bad_request)
}

/// A Kafka topic, or else a stream's path.
pub fn stream_or_topic(text: &str) -> Result<StreamName, ApiError> {
    StreamName::of_kafka_topic(text).map_or_else(|| stream_named(text, &Caller::root()), Ok)
}
