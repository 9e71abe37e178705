//! The files in `deploy/` and the commands in the docs, by the suites in `tests/deploy`.

use std::path::Path;

use pico_testkit::{Minio, PostgresServer};

use crate::harness::{PICO, program};
use crate::remote::Servers;

async fn pytest(file: &str, variables: &[(&str, &str)]) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/deploy");
    let home = tempfile::tempdir().unwrap();
    let mut suite = program("../../.rig/python/bin/python", &folder);
    suite.args(["-m", "pytest", "-q", "-rs", "-p", "no:cacheprovider", file]);
    suite.env("HOME", home.path()).env("PICO", PICO).envs(variables.iter().copied());
    let output = suite.output().await.unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && !out.contains("SKIPPED"), "{out}\n{err}");
}

async fn pytest_with_servers(file: &str) {
    let servers = Servers::start().await;
    let postgres = PostgresServer::url(servers.postgres.port);
    let s3 = format!("http://127.0.0.1:{}", servers.minio.port);
    let addresses = [("POSTGRES_URL", &*postgres), ("S3_ENDPOINT", &s3)];
    pytest(file, &[&addresses[..], &Minio::ENVIRONMENT].concat()).await;
}

#[tokio::test]
#[ignore = "needs Python and kcat"]
async fn the_commands_in_the_docs_work_with_kcat_driven_from_python() {
    pytest("test_docs.py", &[]).await;
    pytest("test_links.py", &[]).await;
}

#[tokio::test]
#[ignore = "needs Python, Postgres, MinIO, kcat and OpenSSL"]
async fn the_guides_work_from_python_on_postgres_minio_kcat_and_openssl() {
    pytest_with_servers("test_guides.py").await;
}

#[tokio::test]
#[ignore = "needs Compose, Python, Postgres, the extension, MinIO, kcat and OpenSSL"]
async fn compose_files_start_from_python_on_postgres_its_extension_minio_kcat_and_openssl() {
    pytest_with_servers("test_deploy.py").await;
}
