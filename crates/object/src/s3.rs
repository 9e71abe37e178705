//! What is particular to S3: the client's settings, and what its errors mean.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};

use crate::S3Location;

pub(crate) fn open(location: &S3Location) -> object_store::Result<Arc<dyn ObjectStore>> {
    let S3Location { bucket, prefix, region, endpoint, path_style, express } = location;
    // Callers retry what must succeed, so the client only smooths over a single failure.
    let mut retry = RetryConfig { max_retries: 2, ..RetryConfig::default() };
    retry.retry_timeout = Duration::from_secs(3);
    retry.backoff.init_backoff = Duration::from_millis(20);
    let mut s3 = AmazonS3Builder::from_env()
        .with_retry(retry)
        .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp), "true")
        .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "20m")
        .with_bucket_name(bucket)
        .with_s3_express(*express);
    if let Some(region) = region {
        s3 = s3.with_region(region);
    }
    // `object_store` wants a custom endpoint to hold the bucket's host name already.
    let hosted = *path_style == Some(false);
    if let Some(endpoint) = endpoint {
        let host = if hosted { format!("://{bucket}.") } else { "://".to_owned() };
        s3 = s3.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint.replacen("://", &host, 1));
    }
    if path_style.is_some() {
        s3 = s3.with_virtual_hosted_style_request(hosted);
    }
    Ok(Arc::new(PrefixStore::new(s3.build()?, prefix.as_str())))
}

pub(crate) fn lacks_bucket(error: &object_store::Error) -> bool {
    error.to_string().contains("<Code>NoSuchBucket<")
}

/// Cuts a server's error document down to its code, since the rest may quote a key or a token.
pub(crate) fn explain(error: String) -> String {
    let field = |name: &str| error.split_once(&format!("<{name}>"))?.1.split('<').next();
    if error.contains("/latest/api/token") {
        return "found no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY".to_owned();
    }
    let Some(code) = field("Code") else { return error };
    let meaning = match code {
        "NoSuchBucket" => "the bucket does not exist; create it first",
        "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "InvalidToken" | "ExpiredToken" => {
            "the credentials were refused; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        }
        "AccessDenied" => "these credentials lack the right to get, put, delete or list here",
        "AuthorizationHeaderMalformed" | "PermanentRedirect" => "check the URI's `region`",
        _ => field("Message").unwrap_or_default(),
    };
    format!("{code}: {meaning}")
}
