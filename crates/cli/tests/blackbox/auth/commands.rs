//! `pico auth`, `pico admin tokens`, and starting a node with a token.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use super::{ROOT, forged};
use crate::harness::{Node, Ran};

#[tokio::test]
async fn an_operator_goes_from_no_token_to_a_scoped_one() {
    let mut node = Node::new("--auth REQUIRED --auth-bootstrap-token-file root.token");
    let root = node.pico("admin tokens generate").await.ok().out;
    std::fs::write(node.folder.path().join("root.token"), format!("\u{feff}{}\r\n", root.trim()))
        .unwrap();
    node.start().await;
    node.pico("create /s").await.fails(1, "pico auth login");
    node.pico("admin nodes").await.fails(1, "pico auth login");
    assert!(node.pico("auth status").await.fails(1, "no token").out.contains("token=none"));
    assert!(
        !node
            .pipe(b"secret-ish", "auth login")
            .await
            .fails(1, "not a token")
            .err
            .contains("secret-ish")
    );

    node.pipe(format!("\u{feff}\r\n{root}").as_bytes(), "auth login").await.ok();
    let file = node.folder.path().join("credentials.toml");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let status = format!("profile=default token=root endpoint={} status=authenticated\n", node.url);
    assert_eq!(node.pico("auth status").await.ok().out, status);
    let issue = "admin tokens issue app --stream-prefix /app/ --grant stream:RW --op consume --audience pico,ds";
    let app = node.pico(issue).await.ok().out.trim().to_owned();
    assert_eq!(
        node.pico("admin tokens list --prefix a").await.ok().out,
        "id=app streams=/app/* groups=- tokens=- grants=stream:rw,consume audiences=pico,durable_streams expires=-\n"
    );
    node.pico("admin tokens issue x --op read").await.fails(2, "--audience");
    node.pico(r#"admin tokens issue x --scope {"ops":["read"],"audiences":["pico"]}"#).await.ok();

    node.env.push(("PICO_TOKEN".to_owned(), app.clone()));
    node.pico("create /app/s").await.ok();
    node.pipe(b"x\n", "append /app/s").await.ok();
    node.pico("create /s").await.fails(1, "does not grant create on /s");
    node.pico("admin nodes").await.fails(1, "audience admin");
    let signed = node.pico("auth sign --prefix /app/ --expires-in 1H").await.ok().out;
    assert_eq!(
        node.pico(&format!("read /app/s --token {}", signed.trim())).await.ok().out,
        "0\tx\n"
    );
    node.pico("auth sign /s --expires-in 2d").await.fails(1, "24h");
    node.env.push(("PICO_ADMIN_TOKEN".to_owned(), root));
    assert_eq!(node.pico("admin tokens revoke app").await.ok().err, "revoked id=app\n");
    assert!(node.pico("auth status").await.fails(1, "revoked").out.ends_with("status=rejected\n"));
    node.pico("auth logout").await.ok();
    assert_eq!(std::fs::read_to_string(file).unwrap(), "");
}

#[tokio::test]
async fn another_secret_under_the_bootstrap_tokens_id_fails_the_start() {
    let mut node = Node::started(&super::required()).await;
    node.kill_and_restart().await;
    node.stop(Signal::TERM).await;
    for (token, cause) in
        [(forged(), "another token has the id dev/root"), (ROOT[1..].to_owned(), "not a token")]
    {
        *node.args.last_mut().unwrap() = token.clone();
        let ran = Ran::of(node.serve().spawn().unwrap(), b"").await.fails(1, cause);
        assert!(!ran.err.contains(&token));
    }
}

#[tokio::test]
async fn a_revoked_bootstrap_token_stays_so_through_a_restart_and_a_restore() {
    let mut node = Node::started(&format!("--restore {}", super::required())).await;
    // One that was issued, and only then given at a start, is no different.
    let issued = node.issue_as("issued", &super::scope("in", "list")).await;
    *node.args.last_mut().unwrap() = issued.clone();
    node.kill_and_restart().await;
    for id in ["issued", "dev/root"] {
        node.with(ROOT, &format!("DELETE /admin/tokens/{id}"), "").await.is(204, "");
    }
    node.kill_and_restart().await;
    node.with(&issued, "GET /?prefix=/in/", "").await.is(401, "");

    *node.args.last_mut().unwrap() = ROOT.to_owned();
    node.stop(Signal::KILL).await;
    std::fs::remove_dir_all(node.folder.path().join("data")).unwrap();
    node.start().await;
    node.with(ROOT, "GET /", "").await.is(401, "");
    assert!(node.log().contains("the bootstrap token dev/root was revoked"));

    // Another is the way in, even with the same id, and a node that still has the old one starts all the same.
    let successor = forged();
    for token in [&successor, ROOT] {
        *node.args.last_mut().unwrap() = token.to_owned();
        node.kill_and_restart().await;
        node.with(&successor, "GET /admin/tokens", "").await.is(200, "");
        node.with(ROOT, "GET /", "").await.is(401, "");
    }
}
