//! Tokens and scopes, on all three listeners.

mod commands;
mod cut_off;
mod hidden;
mod http_routes;
mod kafka_apis;
mod pages;
mod queues;
mod rates;
mod scopes;
mod signed;
mod subscriptions;
mod transactions;

use pico_client::Token;
use pico_runtime::Clock;
use serde_json::{Value, json};

use crate::harness::{Node, eventually};
use crate::web::Answer;

/// The published test vector: `dev/root`.
pub(crate) const ROOT: &str = "ZGV2L3Jvb3Q.BwgJCgsMDQ4PEBESExQVFhcYGRobHB0eHyAhIiMkJSY";
const AUDIENCES: [&str; 4] = ["pico", "durable_streams", "kafka", "admin"];
const OPS: &str = "read head list create append trim close delete list_tokens issue_token revoke_token \
    consume describe_group delete_group cluster_read node_read transfer_stream update_node_slots backup transact";

pub(crate) fn required() -> String {
    format!("--auth required --auth-bootstrap-token {ROOT}")
}

/// These operations, for every audience, on all that is under `home`.
fn scope(home: &str, ops: &str) -> Value {
    let (path, id) =
        (json!([{ "prefix": format!("/{home}/") }]), json!([{ "prefix": format!("{home}.") }]));
    let ops = Vec::from_iter(ops.split_whitespace());
    let mut scope =
        json!({ "streams": path, "groups": id, "tokens": id, "ops": ops, "audiences": AUDIENCES });
    // To name a transactional id is to grant it.
    if ops.contains(&"transact") {
        scope["transactions"] = id;
    }
    scope
}

/// Every operation but this one, and but those that would bring it with them.
fn all_but(op: &str) -> String {
    let kind = |op: &str| op.parse::<pico_client::Op>().unwrap().kind();
    let is_implied = ["head", "describe_group"].contains(&op);
    let others = OPS
        .split_whitespace()
        .filter(|other| *other != op && !(is_implied && kind(other) == kind(op)));
    Vec::from_iter(others).join(" ")
}

/// With the root's id, and another secret.
fn forged() -> String {
    Token::generate("dev/root").unwrap().reveal()
}

impl Node {
    /// On the admin listener if the path is one of its. An empty token is none.
    pub(crate) async fn with(&self, token: &str, request: &str, body: &str) -> Answer {
        let header = if token.is_empty() {
            String::new()
        } else {
            format!("\nAuthorization: Bearer {token}")
        };
        match request.contains(" /admin/") || request.contains(" /metrics") {
            true => self.admin(&format!("{request}{header}"), body).await,
            false => self.send(&format!("{request}{header}"), body).await,
        }
    }

    async fn try_issue(&self, issuer: &str, id: &str, scope: &Value) -> Answer {
        self.with(issuer, "POST /admin/tokens", &json!({ "id": id, "scope": scope }).to_string())
            .await
    }

    async fn issue_as(&self, id: &str, scope: &Value) -> String {
        self.try_issue(ROOT, id, scope).await.is(201, "").json()["token"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    async fn issue(&self, scope: &Value) -> String {
        self.issue_as(&format!("t{}", pico_runtime::entropy()), scope).await
    }

    /// A token that could do anything under `/in/`, until a moment ago.
    async fn expired(&self) -> String {
        let (mut scope, mut token) = (scope("in", OPS), None);
        eventually(async || {
            scope["expiresAtMs"] = (Clock::default().now().0 + 500).into();
            token = self.try_issue(ROOT, "expired", &scope).await.json()["token"]
                .as_str()
                .map(str::to_owned);
            token.is_some()
        })
        .await;
        eventually(async || Clock::default().now().0 > scope["expiresAtMs"].as_i64().unwrap())
            .await;
        token.unwrap()
    }
}
