//! MinIO, with one bucket named `streams`.

use std::sync::Arc;

use pico_object::Bucket;
use pico_object::object_store::aws::AmazonS3Builder;
use tempfile::TempDir;
use tokio::process::Child;

use super::{command, free_port, launch};

const KEY: &str = "test-key-id";
const SECRET: &str = "test-secret-key";

pub struct Minio {
    pub port: u16,
    _process: Child,
    _folder: TempDir,
}

impl Minio {
    /// What a node needs in its environment. With these, it looks nowhere else for credentials.
    pub const ENVIRONMENT: [(&str, &str); 2] =
        [("AWS_ACCESS_KEY_ID", KEY), ("AWS_SECRET_ACCESS_KEY", SECRET)];

    pub async fn start() -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        let address = format!("127.0.0.1:{port}");
        let mut server = command("minio", folder.path());
        server.args(["server", "--quiet", "--address", &address, "--certs-dir", "certs", "data"]);
        server.envs([("MINIO_ROOT_USER", KEY), ("MINIO_ROOT_PASSWORD", SECRET)]);
        server.envs(
            ["MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"].map(|name| (name, "off")),
        );
        let mut create = command("curl", folder.path());
        create.args([
            "-sf",
            "-X",
            "PUT",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "-u",
            &format!("{KEY}:{SECRET}"),
        ]);
        create.arg(format!("http://{address}/streams"));
        Self { port, _process: launch(server, folder.path(), create).await, _folder: folder }
    }

    /// The bucket's URI, for the server itself or a proxy on `port`.
    pub fn uri(port: u16) -> String {
        format!(
            "s3://streams/pre/fix?region=us-east-1&endpoint=http://127.0.0.1:{port}&pathStyle=true"
        )
    }

    /// The whole bucket, reached through `port`.
    pub fn bucket(port: u16) -> Bucket {
        let store = AmazonS3Builder::new()
            .with_endpoint(format!("http://127.0.0.1:{port}"))
            .with_allow_http(true)
            .with_bucket_name("streams")
            .with_access_key_id(KEY)
            .with_secret_access_key(SECRET);
        Bucket::new(Arc::new(store.build().unwrap()), "s3://streams")
    }
}
