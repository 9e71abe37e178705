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
    Cloud(CloudLocation),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    /// S3, or any store with its API.
    S3,
    Google,
    Azure,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloudLocation {
    pub provider: Provider,
    /// Azure calls it a container.
    pub bucket: String,
    pub prefix: String,
    pub endpoint: Option<String>,
    /// On Azure, the storage account.
    pub account: Option<String>,
    pub region: Option<String>,
    pub path_style: Option<bool>,
    pub express: bool,
}

impl Provider {
    fn scheme(self) -> &'static str {
        match self {
            Self::S3 => "s3",
            Self::Google => "gs",
            Self::Azure => "az",
        }
    }

    /// The variables that most often hold its credentials.
    pub(crate) fn credentials(self) -> &'static str {
        match self {
            Self::S3 => "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            Self::Google => "GOOGLE_APPLICATION_CREDENTIALS",
            Self::Azure => "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY",
        }
    }
}

impl BucketUri {
    /// Reads a URI without its query, taking the keys that it knows from `parameters`.
    pub fn parse(base: &str, parameters: &mut Parameters<'_>) -> Result<Self, InvalidUri> {
        let base = match base.split_once('@') {
            Some((id, rest)) if id.parse::<i16>().is_ok() => rest,
            _ => base,
        };
        let (scheme, path) = base.split_once("://").unwrap_or_default();
        let provider = match scheme.to_ascii_lowercase().as_str() {
            "file" if !path.is_empty() => return Ok(Self::Folder(path.into())),
            "mem" => return Ok(Self::Memory),
            "s3" => Provider::S3,
            "gs" | "gcs" => Provider::Google,
            "az" => Provider::Azure,
            _ => {
                let known = "expected file://./folder, s3://bucket/prefix, gs://bucket/prefix, \
                             az://container/prefix or mem://name";
                return Err(InvalidUri(known.to_owned()));
            }
        };
        CloudLocation::parse(provider, path, parameters).map(Self::Cloud)
    }

    /// The place of the keys that begin with `folder` and a slash.
    pub(crate) fn join(&self, folder: &str) -> Self {
        match self {
            Self::Folder(path) => Self::Folder(path.join(folder)),
            Self::Memory => Self::Memory,
            Self::Cloud(location) => {
                let prefix = format!("{}/{folder}", location.prefix).trim_matches('/').to_owned();
                Self::Cloud(CloudLocation { prefix, ..location.clone() })
            }
        }
    }

    /// The place that holds this one.
    pub fn parent(&self) -> Self {
        match self {
            Self::Folder(path) => Self::Folder(path.parent().unwrap_or(path).to_owned()),
            Self::Memory => Self::Memory,
            Self::Cloud(location) => {
                let prefix = location.prefix.rsplit_once('/').unwrap_or_default().0.to_owned();
                Self::Cloud(CloudLocation { prefix, ..location.clone() })
            }
        }
    }

    /// A URI by which another process can find the same place: with parameters, or an absolute path.
    pub(crate) fn in_full(&self) -> String {
        match self {
            Self::Folder(path) => {
                Self::Folder(std::path::absolute(path).unwrap_or_else(|_| path.clone())).to_string()
            }
            Self::Memory => self.to_string(),
            Self::Cloud(CloudLocation {
                endpoint, account, region, path_style, express, ..
            }) => {
                let parameters = [
                    ("endpoint", endpoint.clone()),
                    ("account", account.clone()),
                    ("region", region.clone()),
                    ("pathStyle", path_style.map(|flag| flag.to_string())),
                    ("s3Express", express.then(|| "true".to_owned())),
                ];
                let pairs = parameters
                    .into_iter()
                    .filter_map(|(key, value)| Some(format!("{key}={}", value?)));
                format!("{self}?{}", Vec::from_iter(pairs).join("&"))
                    .trim_end_matches('?')
                    .to_owned()
            }
        }
    }
}

impl CloudLocation {
    fn parse(
        provider: Provider,
        path: &str,
        parameters: &mut Parameters<'_>,
    ) -> Result<Self, InvalidUri> {
        let (bucket, prefix) = path.split_once('/').unwrap_or((path, ""));
        let endpoint: Option<String> = parameters.take("endpoint")?;
        if bucket.contains(['@', ':']) || endpoint.as_ref().is_some_and(|url| url.contains('@')) {
            return Err(InvalidUri(format!(
                "credentials go in {}, and a server's address in ?endpoint=http://host:port",
                provider.credentials()
            )));
        }
        if bucket.is_empty() {
            return Err(InvalidUri(format!(
                "expected a bucket name after {}://",
                provider.scheme()
            )));
        }
        let is_http = |url: &str| url.starts_with("http://") || url.starts_with("https://");
        if endpoint.as_deref().is_some_and(|url| !is_http(url)) {
            return Err(InvalidUri("`endpoint` begins with http:// or https://".to_owned()));
        }
        let mut location = Self {
            provider,
            bucket: bucket.to_owned(),
            prefix: prefix.trim_matches('/').to_owned(),
            endpoint: endpoint.map(|url| url.trim_end_matches('/').to_owned()),
            account: None,
            region: None,
            path_style: None,
            express: false,
        };
        match provider {
            Provider::S3 => {
                location.region = parameters.take("region")?;
                location.path_style = parameters.take_flag("pathStyle")?;
                location.express =
                    parameters.take_flag("s3Express")?.unwrap_or(bucket.ends_with("--x-s3"));
            }
            Provider::Azure => location.account = parameters.take("account")?,
            Provider::Google => {}
        }
        Ok(location)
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
            Self::Cloud(CloudLocation { provider, bucket, prefix, .. }) => {
                let slash = if prefix.is_empty() { "" } else { "/" };
                write!(formatter, "{}://{bucket}{slash}{prefix}", provider.scheme())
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
