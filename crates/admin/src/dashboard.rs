//! The files that anyone may fetch: the dashboard, which holds no data, and the API's description.

use http::StatusCode;
use http::header::{self, HeaderValue};
use include_dir::{Dir, include_dir};
use pico_serve::{Response, with_body};

/// Names and records are other people's text. Under this policy no string can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/dashboard");

pub(crate) fn file(path: &str) -> Option<Response> {
    let (name, bytes) = match path {
        "/openapi.json" => (path, &include_bytes!("../openapi.json")[..]),
        "/" => ("index.html", FILES.get_file("index.html")?.contents()),
        _ => (path, FILES.get_file(path.strip_prefix("/dashboard/")?)?.contents()),
    };
    let content_type = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        "json" => "application/json",
        _ => return None,
    };
    let mut response = with_body(StatusCode::OK, HeaderValue::from_static(content_type), bytes);
    response
        .headers_mut()
        .insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    Some(response)
}
