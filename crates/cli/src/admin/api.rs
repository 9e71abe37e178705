//! Requests to the admin listener.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::{Client, Method, Response, Url};
use serde_json::Value;

pub(super) struct Api {
    http: Client,
    endpoint: String,
    /// Whether replies are to be printed as they are.
    pub(super) prints_json: bool,
}

impl Api {
    pub(super) fn new(endpoint: &str, prints_json: bool) -> Result<Self> {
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
        let http = if url.scheme() == "https" { http } else { http.tls_certs_only([]) };
        Ok(Self { http: http.build()?, endpoint, prints_json })
    }

    pub(super) async fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, None).await
    }

    pub(super) async fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.call(Method::POST, path, Some(body)).await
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
        if let Some(body) = body {
            request = request.header("content-type", "application/json").body(body.to_string());
        }
        let response = request.send().await.map_err(|error| {
            let cause = anyhow!(error).root_cause().to_string();
            anyhow!("cannot reach {endpoint}: {cause}. Is `pico serve` running, with its admin listener there?")
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body: Value = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
        match (body["error"].as_str(), body.get("message")) {
            (Some(error), None) => bail!("{error}"),
            _ => bail!("{endpoint} answered {status}; is it a node's admin listener?"),
        }
    }
}
