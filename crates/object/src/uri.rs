//! Bucket URIs: `[id@]scheme://path[?key=value&…]`. An unknown key is an error, never ignored.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

/// Why a URI is refused. It never quotes a value that could be a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidUri(pub String);

/// Where a bucket is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BucketUri {
    Folder(PathBuf),
    Memory,
    S3(S3Location),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct S3Location {
    pub bucket: String,
    pub prefix: String,
    pub region: Option<String>,
    pub endpoint: Option<String>,
    pub path_style: Option<bool>,
    pub express: bool,
}

impl BucketUri {
    /// Reads a URI without its query, taking the keys that it knows from `parameters`.
    pub fn parse(base: &str, parameters: &mut Parameters<'_>) -> Result<Self, InvalidUri> {
        let base = match base.split_once('@') {
            Some((id, rest)) if id.parse::<i16>().is_ok() => rest,
            _ => base,
        };
        let (scheme, path) = base.split_once("://").unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            "file" if !path.is_empty() => Ok(Self::Folder(path.into())),
            "mem" => Ok(Self::Memory),
            "s3" => Self::parse_s3(path, parameters),
            _ => Err(InvalidUri(
                "expected file://./folder, s3://bucket/prefix or mem://name".to_owned(),
            )),
        }
    }

    fn parse_s3(path: &str, parameters: &mut Parameters<'_>) -> Result<Self, InvalidUri> {
        let (bucket, prefix) = path.split_once('/').unwrap_or((path, ""));
        let endpoint: Option<String> = parameters.take("endpoint")?;
        if bucket.contains(['@', ':']) || endpoint.as_ref().is_some_and(|url| url.contains('@')) {
            let advice = "credentials go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and a \
                          server's address in ?endpoint=http://host:port";
            return Err(InvalidUri(advice.to_owned()));
        }
        if bucket.is_empty() {
            return Err(InvalidUri("expected a bucket name after s3://".to_owned()));
        }
        let is_http = |url: &str| url.starts_with("http://") || url.starts_with("https://");
        if endpoint.as_deref().is_some_and(|url| !is_http(url)) {
            return Err(InvalidUri("`endpoint` begins with http:// or https://".to_owned()));
        }
        Ok(Self::S3(S3Location {
            bucket: bucket.to_owned(),
            prefix: prefix.trim_matches('/').to_owned(),
            region: parameters.take("region")?,
            endpoint: endpoint.map(|url| url.trim_end_matches('/').to_owned()),
            path_style: parameters.take_flag("pathStyle")?,
            express: parameters.take_flag("s3Express")?.unwrap_or(bucket.ends_with("--x-s3")),
        }))
    }
}

impl FromStr for BucketUri {
    type Err = InvalidUri;

    fn from_str(text: &str) -> Result<Self, InvalidUri> {
        let (base, mut parameters) = Parameters::split(text);
        let uri = Self::parse(base, &mut parameters)?;
        parameters.finish().map(|()| uri)
    }
}

impl fmt::Display for BucketUri {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => write!(formatter, "file://{}", path.display()),
            Self::Memory => formatter.write_str("mem://"),
            Self::S3(S3Location { bucket, prefix, .. }) if prefix.is_empty() => {
                write!(formatter, "s3://{bucket}")
            }
            Self::S3(S3Location { bucket, prefix, .. }) => {
                write!(formatter, "s3://{bucket}/{prefix}")
            }
        }
    }
}

/// The query of a URI. Values are not percent-decoded, and the first of a repeated key wins.
#[derive(Debug)]
pub struct Parameters<'a> {
    left: Vec<(&'a str, &'a str)>,
    known: Vec<&'static str>,
}

impl<'a> Parameters<'a> {
    /// Splits a URI into what comes before its query, and the query.
    pub fn split(uri: &'a str) -> (&'a str, Self) {
        let (base, query) = uri.trim().split_once('?').unwrap_or((uri.trim(), ""));
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        let left = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, ""))).collect();
        (base, Self { left, known: Vec::new() })
    }

    /// Removes a key, in any letter case, and parses its value.
    pub fn take<T: FromStr<Err: fmt::Display>>(
        &mut self,
        key: &'static str,
    ) -> Result<Option<T>, InvalidUri> {
        self.known.push(key);
        let found: Vec<_> =
            self.left.extract_if(.., |pair| pair.0.eq_ignore_ascii_case(key)).collect();
        let parsed = found.first().map(|(_, value)| value.parse()).transpose();
        parsed.map_err(|error| InvalidUri(format!("the value of `{key}` is not valid: {error}")))
    }

    pub fn take_flag(&mut self, key: &'static str) -> Result<Option<bool>, InvalidUri> {
        let text: Option<String> = self.take(key)?;
        let flag = text.map(|text| text.to_ascii_lowercase().parse()).transpose();
        flag.map_err(|_| InvalidUri(format!("`{key}` is true or false")))
    }

    /// Fails if a key was not taken.
    pub fn finish(self) -> Result<(), InvalidUri> {
        let Some((key, _)) = self.left.first() else { return Ok(()) };
        let known = if self.known.is_empty() { "none".to_owned() } else { self.known.join(", ") };
        Err(InvalidUri(format!("unknown parameter `{key}`; the known ones are: {known}")))
    }
}
