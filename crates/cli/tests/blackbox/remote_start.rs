//! Ways to reach Postgres and a bucket, and what a start says when it cannot.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use pico_testkit::{Fault, Minio, PostgresServer, free_port};
use rustix::process::Signal;

use crate::harness::{Node, eventually};
use crate::remote::{Servers, Wal};

async fn refused(node: &Node, cause: &str) {
    let ran = node.refuses(cause).await;
    for secret in ["hunter", "ter2", "test-key-id", "test-secret-key", "wrong-"] {
        assert!(!ran.err.contains(secret), "{}", ran.err);
    }
}

fn on(url: &str) -> Node {
    Node::new(&format!("--meta-url {url}"))
}

fn with_variables(url: &str, variables: &[(&str, &str)]) -> Node {
    let mut node = on(url);
    node.env.extend(variables.iter().map(|(name, value)| (name.to_string(), value.to_string())));
    node
}

async fn works(flags: &str) {
    serves(on(flags)).await;
}

async fn serves(mut node: Node) {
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
    server.resume("fsync=off neon.timeline_id=7f3a").await;
    works(&url).await;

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
    let required = [("PGSSLMODE", "require")];
    refused(&with_variables(&url, &required), "does not support TLS").await;
    serves(with_variables(&format!("{url}?sslmode=prefer"), &required)).await;
    serves(with_variables(
        &format!("postgresql:///postgres?host={folder}&port={port}&user=pico"),
        &required,
    ))
    .await;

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
    refused(
        &with_variables(&url, &[("PGSSLROOTCERT", &format!("{folder}/other.crt"))]),
        "UnknownIssuer",
    )
    .await;
    let public = [("SSL_CERT_FILE", &*format!("{folder}/ca.crt"))];
    let mut trusting = with_variables(&format!("{url}?sslmode=verify-ca"), &public);
    trusting.start().await;
    assert!(trusting.log().contains("trusts any certificate from any public authority"));
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn postgres_takes_plain_certificates_from_openssl_on_both_sides() {
    let mut server = PostgresServer::start().await;
    let (url, folder) = (PostgresServer::url(server.port), server.folder().display().to_string());
    let request = "req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    for command in [
        format!("{request} -x509 -subj /CN=ca -keyout ca.key -out ca.crt"),
        format!("{request} -subj /CN=pico -keyout client.key -out client.csr"),
        // With no extensions, these are of version 1.
        "x509 -req -in client.csr -CA ca.crt -CAkey ca.key -out client.crt".to_owned(),
        "x509 -req -in client.csr -signkey client.key -out old.crt".to_owned(),
    ] {
        server.run("openssl", &command).await;
    }
    server.run("sed", "-i s/^host/hostssl/ data/pg_hba.conf").await;
    for (certificate, key, version) in
        [("ca", "ca", "1.3"), ("old", "client", "1.3"), ("old", "client", "1.2")]
    {
        server.crash().await;
        let files = format!(
            "ssl_cert_file=../{certificate}.crt ssl_key_file=../{key}.key ssl_ca_file=../ca.crt"
        );
        server.resume(&format!("ssl=on {files} ssl_max_protocol_version=TLSv{version}")).await;
        works(&format!("{url}?sslmode=require")).await;
        works(&format!("{url}?sslmode=verify-ca&sslrootcert={folder}/{certificate}.crt")).await;
    }
    server.run("sed", "-i /^hostssl/s/md5/cert/ data/pg_hba.conf").await;
    server.connect().await.unwrap().batch_execute("SELECT pg_reload_conf()").await.unwrap();
    let url = url.replace(":hunter2", "");
    eventually(async || {
        on(&url).refuses("").await.err.contains("requires a valid client certificate")
    })
    .await;
    works(&format!("{url}?sslcert={folder}/client.crt&sslkey={folder}/client.key")).await;
    let files = ["crt", "key"].map(|kind| format!("{folder}/client.{kind}"));
    serves(with_variables(&url, &[("PGSSLCERT", &files[0]), ("PGSSLKEY", &files[1])])).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_postgres_host_that_never_answers_is_passed_over() {
    let server = PostgresServer::start().await;
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let hosts = format!("@{},", silent.local_addr().unwrap());
    let url = PostgresServer::url(server.port).replace('@', &hosts);
    works(&format!("{url} --wal {url}")).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_password_for_postgres_is_read_from_its_file_on_each_connect() {
    let server = PostgresServer::start().await;
    let mut node =
        with_variables(&PostgresServer::url(server.port).replace(":hunter2", ""), &[("HOME", ".")]);
    let path = node.folder.path().join(".pgpass");
    std::fs::write(&path, "127.0.0.1:*:postgres:pico:hunter2\n").unwrap();
    std::fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
    refused(&node, "since others can open it").await;
    std::fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
    node.start().await;

    std::fs::write(&path, "*:*:*:pico:next\n").unwrap();
    let rotate = "ALTER ROLE pico PASSWORD 'next'";
    let disconnect = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = 'pico'";
    for sql in [rotate, disconnect] {
        server.connect().await.unwrap().batch_execute(sql).await.unwrap();
    }
    node.http("PUT /s").await.is(201, "");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_statement_that_postgres_refuses_is_not_retried() {
    let server = PostgresServer::start().await;
    let mut node = on(&PostgresServer::url(server.port));
    node.start().await;
    server.query("ALTER TABLE pico.stream ADD CONSTRAINT picky CHECK (name <> '/bad')").await;
    node.http("PUT /bad").await.refused(500, "internal", "picky");
    node.http("PUT /good").await.is(201, "");
    assert_eq!(server.log().matches("violates check constraint").count(), 1);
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

    links.s3.faults.inject("delete", "", Fault::Status(403), usize::MAX);
    refused(&node, "cannot delete").await;
    links.s3.faults.inject("delete", "", Fault::Hold, usize::MAX);
    refused(&node, "no answer in time").await;
    links.s3.faults.inject("list", "", Fault::Hold, usize::MAX);
    servers.postgres.query("DROP SCHEMA pico CASCADE").await;
    refused(&node, "no answer in time").await;

    links.s3.faults.inject("put", "", Fault::IgnoreCondition, usize::MAX);
    refused(&node, "does not enforce conditional writes").await;
    node.args.push(format!("--wal={}", PostgresServer::url(links.sql.port)));
    node.start().await;
    node.send("POST /s\nPico-Create: true", "x").await.is(200, "");
}
