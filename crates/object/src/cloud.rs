//! What is particular to S3, Google Cloud Storage and Azure: their clients' settings, and what their
//! errors mean.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectStore, Result, RetryConfig};

use crate::{CloudLocation, Provider};

/// [`Bucket`](crate::Bucket) has time-outs of its own, which follow a request's size.
const CLIENT: [(ClientConfigKey, &str); 2] =
    [(ClientConfigKey::AllowHttp, "true"), (ClientConfigKey::Timeout, "20m")];

/// Makes no request. Credentials come from each provider's usual variables.
pub(crate) fn open(location: &CloudLocation) -> Result<Arc<dyn ObjectStore>> {
    // Callers retry what must succeed, so the client only smooths over a single failure.
    let mut retry = RetryConfig { max_retries: 2, ..RetryConfig::default() };
    retry.retry_timeout = Duration::from_secs(3);
    retry.backoff.init_backoff = Duration::from_millis(20);
    let store: Box<dyn ObjectStore> = match location.provider {
        Provider::S3 => {
            Box::new(s3(AmazonS3Builder::from_env(), location).with_retry(retry).build()?)
        }
        Provider::Google => Box::new(google(location).with_retry(retry).build()?),
        Provider::Azure => Box::new(azure(location).with_retry(retry).build()?),
    };
    Ok(Arc::new(PrefixStore::new(store, location.prefix.as_str())))
}

fn s3(environment: AmazonS3Builder, location: &CloudLocation) -> AmazonS3Builder {
    let CloudLocation { bucket, region, endpoint, path_style, express, .. } = location;
    let mut s3 = environment.with_bucket_name(bucket).with_s3_express(*express);
    for (key, value) in CLIENT {
        s3 = s3.with_config(AmazonS3ConfigKey::Client(key), value);
    }
    if let Some(region) = region {
        s3 = s3.with_region(region);
    }
    let hosted = *path_style == Some(false);
    let from_environment = s3
        .get_config_value(&AmazonS3ConfigKey::S3Endpoint)
        .or_else(|| s3.get_config_value(&AmazonS3ConfigKey::Endpoint));
    // `object_store` wants a custom endpoint to hold the bucket's host name already. One from the
    // environment may do so, since other programs that use that crate share the variable.
    let host = format!("://{bucket}.");
    let bare = endpoint.clone().or(from_environment.filter(|url| !url.contains(&host)));
    if let Some(bare) = bare {
        let url = if hosted { bare.replacen("://", &host, 1) } else { bare };
        s3 = s3.with_config(AmazonS3ConfigKey::S3Endpoint, url);
    }
    if path_style.is_some() {
        s3 = s3.with_virtual_hosted_style_request(hosted);
    }
    s3
}

fn google(location: &CloudLocation) -> GoogleCloudStorageBuilder {
    let mut google = GoogleCloudStorageBuilder::from_env().with_bucket_name(&location.bucket);
    for (key, value) in CLIENT {
        google = google.with_config(GoogleConfigKey::Client(key), value);
    }
    if let Some(endpoint) = &location.endpoint {
        google = google.with_base_url(endpoint);
    }
    google
}

fn azure(location: &CloudLocation) -> MicrosoftAzureBuilder {
    let mut azure = MicrosoftAzureBuilder::from_env().with_container_name(&location.bucket);
    for (key, value) in CLIENT {
        azure = azure.with_config(AzureConfigKey::Client(key), value);
    }
    if let Some(account) = &location.account {
        azure = azure.with_account(account);
    }
    if let Some(endpoint) = &location.endpoint {
        azure = azure.with_endpoint(endpoint.clone());
    }
    azure
}

/// The text of an element in a server's error document.
fn field<'a>(error: &'a str, name: &str) -> Option<&'a str> {
    error.split_once(&format!("<{name}>"))?.1.split('<').next()
}

pub(crate) fn lacks_bucket(error: &object_store::Error) -> bool {
    matches!(field(&error.to_string(), "Code"), Some("NoSuchBucket" | "ContainerNotFound"))
}

/// Whether the store does not know a header that it was sent, as some say of `If-None-Match`.
pub(crate) fn lacks_feature(error: &object_store::Error) -> bool {
    field(&error.to_string(), "Code") == Some("NotImplemented")
}

/// Cuts a server's error document down to its code, since the rest may quote a key or a token.
pub(crate) fn explain(provider: Provider, error: String) -> String {
    const METADATA_PATHS: [&str; 3] =
        ["/latest/api/token", "/computeMetadata/", "/metadata/identity/"];
    if METADATA_PATHS.iter().any(|path| error.contains(path)) {
        return format!("found no credentials; set {}", provider.credentials());
    }
    let Some(code) = field(&error, "Code") else { return error };
    let meaning = match code {
        "NoSuchBucket" | "ContainerNotFound" => "the bucket does not exist; create it first",
        "InvalidAccessKeyId"
        | "SignatureDoesNotMatch"
        | "InvalidToken"
        | "ExpiredToken"
        | "AuthenticationFailed" => {
            &format!("the credentials were refused; check {}", provider.credentials())
        }
        "AccessDenied" | "AuthorizationPermissionMismatch" => {
            "these credentials lack the right to get, put, delete or list here"
        }
        "AuthorizationHeaderMalformed" | "PermanentRedirect" => "check the URI's `region`",
        _ => field(&error, "Message").and_then(|text| text.lines().next()).unwrap_or_default(),
    };
    format!("{code}: {meaning}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::BucketUri;

    #[test]
    fn a_hosted_endpoint_names_the_bucket_once_wherever_it_comes_from() {
        let endpoint = |query: &str, from_environment: &str| {
            let Ok(BucketUri::Cloud(location)) = format!("s3://b?{query}").parse() else {
                panic!("{query}")
            };
            let s3 = s3(AmazonS3Builder::new().with_endpoint(from_environment), &location);
            let keys = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
            keys.iter().find_map(|key| s3.get_config_value(key)).unwrap()
        };
        assert_eq!(endpoint("pathStyle=false", "http://store.test"), "http://b.store.test");
        assert_eq!(endpoint("pathStyle=false", "http://b.store.test"), "http://b.store.test");
        assert_eq!(
            endpoint("pathStyle=false&endpoint=http://own.test", "http://store.test"),
            "http://b.own.test"
        );
        assert_eq!(endpoint("pathStyle=true", "http://store.test"), "http://store.test");
    }
}
