//! Stream names. A name is its exact path: two spellings are never one stream.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A path such as `/orders/42`: at most 1,024 bytes, with no control characters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct StreamName(Arc<str>);

/// Why some text is not a stream name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidName {
    #[error("a stream name begins with `/`, as in /orders")]
    Relative,
    #[error("`/` is the listing, not a stream; use a name such as /orders")]
    Root,
    #[error("a stream name has at most {max} bytes, and this one has {0}", max = StreamName::MAX_BYTES)]
    TooLong(usize),
    #[error("a stream name cannot hold a control character, and this one has {0:?}")]
    Control(char),
}

impl StreamName {
    pub const MAX_BYTES: usize = 1024;

    pub fn new(text: &str) -> Result<Self, InvalidName> {
        if text.len() > Self::MAX_BYTES {
            Err(InvalidName::TooLong(text.len()))
        } else if !text.starts_with('/') {
            Err(InvalidName::Relative)
        } else if text == "/" {
            Err(InvalidName::Root)
        } else if let Some(control) = text.chars().find(|character| character.is_control()) {
            Err(InvalidName::Control(control))
        } else {
            Ok(Self(text.into()))
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The Kafka topic of this stream (`/a/b` is `a.b`), unless the name is HTTP-only.
    pub fn kafka_topic(&self) -> Option<String> {
        let path = &self.0[1..];
        let topic = path.replace('/', ".");
        (!path.contains('.') && is_kafka_topic(&topic)).then_some(topic)
    }

    /// The stream of a Kafka topic (`a.b` is `/a/b`), if the topic is a legal one.
    pub fn of_kafka_topic(topic: &str) -> Option<Self> {
        is_kafka_topic(topic).then(|| Self(format!("/{}", topic.replace('.', "/")).into()))
    }
}

fn is_kafka_topic(topic: &str) -> bool {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=249).contains(&topic.len()) && topic != "." && topic != ".." && topic.bytes().all(legal)
}

impl FromStr for StreamName {
    type Err = InvalidName;
    fn from_str(text: &str) -> Result<Self, InvalidName> {
        Self::new(text)
    }
}

impl TryFrom<String> for StreamName {
    type Error = InvalidName;
    fn try_from(text: String) -> Result<Self, InvalidName> {
        Self::new(&text)
    }
}

impl From<StreamName> for String {
    fn from(name: StreamName) -> Self {
        name.as_str().to_owned()
    }
}

impl fmt::Display for StreamName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
