//! Ways to reach Postgres and a bucket, and what a start says when it cannot.

use pico_testkit::{Fault, Minio, PostgresServer, free_port};
use rustix::process::Signal;

use crate::harness::{Node, Ran};
use crate::remote::{Servers, Wal};

async fn refused(node: &Node, cause: &str) {
    let ran = Ran::of(node.serve().spawn().unwrap(), b"").await.fails(1, cause);
    for secret in ["hunter", "ter2", "test-key-id", "test-secret-key", "wrong-"] {
        assert!(!ran.err.contains(secret), "{}", ran.err);
    }
}

fn on(url: &str) -> Node {
    Node::new(&format!("--meta-url {url}"))
}

async fn works(flags: &str) {
    let mut node = on(flags);
    node.start().await;
    node.http("GET /").await.is(200, "");
    assert_eq!(node.stop(Signal::TERM).await.0, Some(0));
}

#[tokio::test]
async fn a_bad_database_url_is_refused_without_its_password() {
    let closed = format!("127.0.0.1:{}", free_port());
    for (url, cause) in [
        (format!("postgres://u:hunter2@{closed}/d"), "refused"),
        (format!("postgres://u:hun@ter2@{closed}/d"), "%40"),
        (format!("postgres://u:hun?ter2@{closed}/d"), "%3F"),
        (
            format!("postgres://{closed}/d?password=hunter2&sslmod=require"),
            "unknown parameter `sslmod`",
        ),
        (format!("postgres://u:hunter2@{closed}/d?sslmode=yes"), "verify-full"),
        (format!("postgres://u:hunter2@{closed}/d?segments=1"), "2 to 64"),
        ("postgres://u:hunter2@/d".to_owned(), "name a host"),
    ] {
        refused(&on(&url), cause).await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_postgres_that_cannot_be_relied_on_is_refused() {
    let mut server = PostgresServer::start().await;
    let url = PostgresServer::url(server.port);
    refused(&on(&url.replace("hunter2", "wrong-password")), "password authentication failed").await;
    refused(&on(&format!("{url}_typo")), "database \"postgres_typo\" does not exist").await;
    server.query("CREATE DATABASE postgres_latin ENCODING LATIN1 TEMPLATE template0").await;
    refused(&on(&format!("{url}_latin")), "use a UTF8 database").await;

    server.crash().await;
    server.resume("fsync=off").await;
    refused(&on(&url), "fsync=off").await;
    refused(&Node::new(&format!("--wal {url}")), "fsync=off").await;
    works(&format!("{url} --wal {url}?allowUnsafe=true&synchronousCommit=local&maxInflight=2"))
        .await;

    server.crash().await;
    server.run("touch", "data/standby.signal").await;
    server.resume("").await;
    refused(&on(&url), "is a standby").await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn postgres_is_reached_by_unix_socket_and_by_tls_from_openssl() {
    let mut server = PostgresServer::start().await;
    let (url, folder, port) =
        (PostgresServer::url(server.port), server.folder().display().to_string(), server.port);
    works(&format!("postgresql:///postgres?host={folder}&port={port}&user=pico")).await;
    refused(&on(&format!("{url}?sslmode=require")), "does not support TLS").await;

    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    for authority in ["ca", "other"] {
        server
            .run(
                "openssl",
                &format!(
                    "{request} -subj /CN={authority} -keyout {authority}.key -out {authority}.crt"
                ),
            )
            .await;
    }
    let leaf =
        "-subj /CN=db -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
    server.run("openssl", &format!("{request} {leaf} -CA ca.crt -CAkey ca.key -keyout data/server.key -out data/server.crt")).await;
    server.run("sed", "-i s/^host/hostssl/ data/pg_hba.conf").await;
    server.crash().await;
    server.resume("ssl=on").await;

    let by_name = url.replace("127.0.0.1", "localhost");
    works(&url).await;
    works(&format!("{url}?sslmode=verify-ca&sslrootcert={folder}/ca.crt")).await;
    works(&format!("{by_name}?sslmode=verify-full&sslrootcert={folder}/ca.crt")).await;
    refused(&on(&format!("{url}?sslmode=disable")), "no encryption").await;
    refused(
        &on(&format!("{url}?sslmode=verify-full&sslrootcert={folder}/ca.crt")),
        "not valid for name",
    )
    .await;
    refused(
        &on(&format!("{by_name}?sslmode=require&sslrootcert={folder}/other.crt")),
        "UnknownIssuer",
    )
    .await;
}

#[tokio::test]
#[ignore = "needs Postgres and MinIO"]
async fn a_minio_bucket_that_cannot_be_used_is_refused_in_favour_of_postgres() {
    let servers = Servers::start().await;
    let (mut node, links) = servers.node(Wal::Bucket, "").await;
    for index in 0..Minio::ENVIRONMENT.len() {
        let right = std::mem::replace(&mut node.env[index].1, "wrong-credential".to_owned());
        refused(&node, "the credentials were refused").await;
        node.env[index].1 = right;
    }
    let (mut typo, _links) = servers.node(Wal::Bucket, "").await;
    typo.args.iter_mut().for_each(|arg| *arg = arg.replace("s3://streams", "s3://straems"));
    refused(&typo, "the bucket does not exist").await;

    links.s3.faults.inject("put", "", Fault::IgnoreCondition, usize::MAX);
    refused(&node, "does not enforce conditional writes").await;
    node.args.push(format!("--wal={}", PostgresServer::url(links.sql.port)));
    node.start().await;
    node.send("POST /s\nPico-Create: true", "x").await.is(200, "");
}
