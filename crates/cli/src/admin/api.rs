//! Requests to the admin listener, and printing its replies.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use pico_client::Bearer;
use reqwest::{Certificate, Client, Method, Response, Url};
use serde_json::Value;

use crate::globals::Globals;
use crate::output::{TOKEN_ADVICE, notice, printable, say, tls_advice};

pub(super) struct Api {
    http: Client,
    endpoint: String,
    token: Option<Bearer>,
    /// Whether replies are to be printed as they are.
    pub(super) prints_json: bool,
}

impl Api {
    pub(super) fn new(globals: &Globals, endpoint: &str, prints_json: bool) -> Result<Self> {
        let endpoint = endpoint.trim().trim_end_matches('/');
        let endpoint = if endpoint.contains("://") {
            endpoint.to_owned()
        } else {
            format!("http://{endpoint}")
        };
        let url = Url::parse(&endpoint).ok().filter(|url| url.password().is_none());
        let url = url.context("--admin-endpoint is a URL such as http://127.0.0.1:9090")?;
        let http = Client::builder().no_proxy().connect_timeout(Duration::from_secs(3));
        // A machine with no certificates can still speak plain HTTP.
        let http = match (url.scheme(), globals.ca_certificate_text()?) {
            ("https", Some(pem)) => {
                http.tls_certs_merge(Certificate::from_pem_bundle(pem.as_bytes())?)
            }
            ("https", None) => http,
            _ => http.tls_certs_only([]),
        };
        Ok(Self { http: http.build()?, endpoint, token: globals.admin_token()?, prints_json })
    }

    pub(super) async fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, None).await
    }

    pub(super) async fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.call(Method::POST, path, Some(body)).await
    }

    pub(super) async fn delete(&self, path: &str) -> Result<()> {
        self.send(Method::DELETE, path, None).await.map(drop)
    }

    /// The items of every page of a list. `path` ends where another query parameter can follow.
    pub(super) async fn get_all(&self, path: &str) -> Result<Vec<Value>> {
        let (mut items, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(after) = cursor {
            let mut page =
                self.get(&format!("{path}limit=1000&cursor={}", encoded(&after))).await?;
            items.append(page["items"].as_array_mut().unwrap_or(&mut Vec::new()));
            cursor = page["next"].as_str().map(str::to_owned);
        }
        Ok(items)
    }

    /// Whether the token has all of `ops` on every name with this prefix. If the node is too old to tell, it is taken to.
    pub(super) async fn may_all(&self, ops: &[&str], prefix: &str) -> bool {
        let rights = self.get(&format!("/admin/rights?name={}", encoded(prefix))).await;
        let rights = rights.unwrap_or_default();
        let has_all = |held: &Vec<Value>| ops.iter().all(|op| held.iter().any(|held| held == op));
        rights["opsOnAll"].as_array().is_none_or(has_all)
    }

    /// Says that a list may be incomplete, unless [`may_all`](Self::may_all).
    pub(super) async fn note_hidden(&self, ops: &[&str], prefix: &str, noun: &str) {
        if !self.may_all(ops, prefix).await {
            notice!("note: this token may not see every {noun}");
        }
    }

    /// Prints a reply as `lines`, unless it is wanted as it is.
    pub(super) fn print(&self, reply: &Value, lines: Vec<String>) -> Result<()> {
        for line in if self.prints_json { vec![reply.to_string()] } else { lines } {
            say!("{line}")?;
        }
        Ok(())
    }

    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        let call = async {
            Ok(serde_json::from_slice(&self.send(method, path, body).await?.bytes().await?)?)
        };
        tokio::time::timeout(Duration::from_secs(30), call)
            .await
            .with_context(|| format!("no answer from {}", self.endpoint))?
    }

    /// The response, unless it is an error.
    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Response> {
        let Self { http, endpoint, .. } = self;
        let mut request = http.request(method, format!("{endpoint}{path}"));
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.reveal());
        }
        if let Some(body) = body {
            request = request.header("content-type", "application/json").body(body.to_string());
        }
        let response = request.send().await.map_err(|error| {
            let cause = anyhow!(error).root_cause().to_string();
            let advice = tls_advice(&cause)
                .unwrap_or(". Is `pico serve` running, with its admin listener there?");
            anyhow!("cannot reach {endpoint}: {cause}{advice}")
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body: Value = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
        match (body["error"].as_str(), body.get("message")) {
            (Some(error), None) if status == 401 && self.token.is_none() => {
                bail!("{error}{TOKEN_ADVICE}")
            }
            (Some(error), None) => bail!("{error}"),
            _ if status == 503 => bail!("{endpoint} is not ready, or is busy"),
            _ => bail!("{endpoint} answered {status}; is it a node's admin listener?"),
        }
    }
}

/// Text as one segment of a path, or one value in a query.
pub(super) fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// `word=value` for each `word:field`, or for each `field` under its own name.
pub(super) fn words(reply: &Value, fields: &str) -> String {
    let word = |field: &str| {
        let (word, field) = field.split_once(':').unwrap_or((field, field));
        match reply.pointer(&format!("/{field}")) {
            Some(Value::String(text)) => format!("{word}={}", printable(text)),
            None | Some(Value::Null) => format!("{word}=-"),
            Some(value) => format!("{word}={value}"),
        }
    };
    fields.split(' ').map(word).collect::<Vec<_>>().join(" ")
}
