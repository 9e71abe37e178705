//! TLS on every listener and between nodes, with certificates from `openssl`.

use tempfile::TempDir;

use crate::auth::{ROOT, required};
use crate::harness::{Node, Ran, eventually, program};
use crate::remote::{Servers, Wal};

/// A private authority, and a certificate of its for this machine.
pub(crate) struct Authority(TempDir);

impl Authority {
    pub(crate) async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
        let leaf = "-subj /CN=node -addext subjectAltName=DNS:localhost,IP:127.0.0.1 \
            -addext basicConstraints=CA:FALSE -CA ca.pem -CAkey ca.key -keyout key.pem -out certificate.pem";
        for flags in ["-subj /CN=ca -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem", leaf]
        {
            let mut openssl = program("openssl", folder.path());
            Ran::of(openssl.args(format!("{request} {flags}").split(' ')).spawn().unwrap(), b"")
                .await
                .ok();
        }
        Self(folder)
    }

    /// For a server that runs as another user.
    pub(crate) fn open_to_all(&self) {
        for name in ["", "key.pem"] {
            std::fs::set_permissions(
                self.file(name),
                std::os::unix::fs::PermissionsExt::from_mode(0o755),
            )
            .unwrap();
        }
    }

    pub(crate) fn file(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    pub(crate) fn flags(&self) -> String {
        let [certificate, key, ca] =
            ["certificate.pem", "key.pem", "ca.pem"].map(|name| self.file(name));
        format!("--tls-certificate {certificate} --tls-key {key} --tls-ca-certificate {ca}")
    }
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn every_listener_speaks_only_tls_and_takes_up_a_new_certificate_from_openssl() {
    let (old, new) = (Authority::new().await, Authority::new().await);
    let node =
        Node::started(&format!("{} {} --tls-handshake-timeout-sec 5", required(), old.flags()))
            .await;
    let with = async |authority: &Authority, args: &str| {
        node.pico(&format!("{args} --token {ROOT} --ca-certificate {}", authority.file("ca.pem")))
            .await
    };
    let kafka_bench = format!("bench --protocol kafka --endpoint {} -d 0.1", node.kafka);
    for args in ["create /s", "head /s --http2", "admin nodes", &kafka_bench] {
        with(&old, args).await.ok();
        with(&new, args).await.fails(1, "certificate");
    }
    node.pico("head /s").await.fails(1, "--ca-certificate");
    with(&old, &format!("create /t --endpoint {}", node.url.replace("https", "http")))
        .await
        .fails(1, "https://");
    assert!(
        node.broker().await.receive_frame().await.is_err(),
        "a handshake that never begins times out"
    );

    let replace = |name| std::fs::copy(new.file(name), old.file(name)).unwrap();
    replace("certificate.pem");
    eventually(async || {
        with(&old, "head /s").await.ok().code.is_some() && node.log().contains("is not the key of")
    })
    .await;
    let mismatched = Node::new(&old.flags());
    Ran::of(mismatched.serve().spawn().unwrap(), b"").await.fails(1, "is not the key of");
    replace("key.pem");
    eventually(async || with(&new, "admin nodes").await.code == Some(0)).await;
    with(&old, "head /s").await.fails(1, "certificate");
}

async fn real_clients_work(routing: &str) {
    let (authority, servers) = tokio::join!(Authority::new(), Servers::start());
    let flags = format!("{} {} --routing {routing}", required(), authority.flags());
    let (mut node, _links) = servers.started(Wal::Postgres, &flags).await;
    let _other = servers.started(Wal::Postgres, &format!("{flags} --node-id 2")).await;
    let ca = authority.file("ca.pem");
    let variables = [
        ("PICO_URL", node.url.clone()),
        ("PICO_ADMIN_URL", node.admin_url.clone()),
        ("KAFKA_BOOTSTRAP", node.kafka.clone()),
        ("PICO_TOKEN", ROOT.to_owned()),
        ("ROUTING", routing.to_owned()),
        ("CA_FILE", ca.clone()),
        ("PICO_CA_CERTIFICATE", ca.clone()),
        ("NODE_EXTRA_CA_CERTS", ca),
    ];
    node.env = variables.map(|(name, value)| (name.to_owned(), value)).into();
    eventually(async || node.pico("admin nodes").await.out.matches("placed=512").count() == 2)
        .await;
    for args in [
        "create /far",
        "admin transfer /far --to-node 2 --wait",
        "groups reset g --stream /far --to latest",
    ] {
        node.pico(args).await.ok();
    }
    node.pipe(b"x\n", "append /far").await.ok();
    assert!(node.pico("groups describe g").await.ok().out.ends_with("lag=1\n"));
    crate::kafka::clients::pytest(&node, "test_secure.py").await;
    crate::ds_suites::run(&node, "/_ds", "npm run secure").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs every client, Postgres and MinIO"]
async fn kcat_java_python_and_npm_clients_work_over_openssl_through_a_redirect_on_postgres_and_minio()
 {
    real_clients_work("redirect").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs every client, Postgres and MinIO"]
async fn kcat_java_python_and_npm_clients_work_over_openssl_through_the_proxy_on_postgres_and_minio()
 {
    real_clients_work("proxy").await;
}
