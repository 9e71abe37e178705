//! An HTTP proxy before an S3 server, which counts requests and does to them as its [`Faults`] say.

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::{Fault, Faults};

type Upstream = Client<HttpConnector, Full<Bytes>>;
type Dropped = Box<dyn std::error::Error + Send + Sync>;

pub struct S3Proxy {
    pub port: u16,
    pub faults: Faults,
    _task: AbortOnDropHandle<()>,
}

impl S3Proxy {
    /// To a port on loopback.
    pub async fn to(server: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, faults) = (listener.local_addr().unwrap().port(), Faults::default());
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let shared = (Client::builder(TokioExecutor::new()).build(connector), faults.clone());
        let accept = async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (shared, _) = (shared.clone(), socket.set_nodelay(true));
                let service = service_fn(move |request| relay(request, server, shared.clone()));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        };
        Self { port, faults, _task: AbortOnDropHandle::new(tokio::spawn(accept)) }
    }
}

/// The `Host` header stays the proxy's, since the signature covers it.
async fn relay(
    request: Request<Incoming>,
    server: u16,
    (upstream, faults): (Upstream, Faults),
) -> Result<Response<Full<Bytes>>, Dropped> {
    let (mut head, body) = request.into_parts();
    let (target, body) = (head.uri.to_string(), body.collect().await?.to_bytes());
    let verb = match head.method {
        Method::PUT => "put",
        Method::GET if target.contains("list-type=") => "list",
        Method::GET | Method::HEAD => "get",
        _ => "delete",
    };
    head.uri = format!("http://127.0.0.1:{server}{target}").parse()?;
    let fault = faults.decide(verb, target).await;
    match fault {
        Fault::Fail => return Ok(refusal(503, "SlowDown")),
        Fault::Status(status) => return Ok(refusal(status, "Injected")),
        Fault::Conflict => return Ok(refusal(409, "ConditionalRequestConflict")),
        _ => {}
    }
    let exchange = async move {
        let (head, body) =
            upstream.request(Request::from_parts(head, Full::new(body))).await?.into_parts();
        Ok::<_, Dropped>((head, body.collect().await?.to_bytes()))
    };
    let (mut head, mut body) = fault.apply(exchange).await.ok_or("the reply is lost")??;
    if fault == Fault::Short {
        body.truncate(body.len() / 2);
        head.headers.remove("content-length");
    } else if fault == Fault::IgnoreCondition && head.status == 412 {
        // The signature covers the condition too, so it is the answer that changes.
        return Ok(Response::builder().header("etag", "\"0\"").body(Full::default())?);
    }
    Ok(Response::from_parts(head, Full::new(body)))
}

fn refusal(status: u16, code: &str) -> Response<Full<Bytes>> {
    let document = format!("<Error><Code>{code}</Code><Message>from the proxy</Message></Error>");
    Response::builder().status(status).body(document.into()).unwrap()
}
