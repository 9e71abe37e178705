//! Bodies in gzip or zstd: undoing a request's `Content-Encoding`, and honouring its `Accept-Encoding`.

use std::io::{self, Read, Write};

use bytes::Bytes;
use http::StatusCode;
use http::header::{self, HeaderValue};
use pico_record::ContentType;
use pico_runtime::{Charge, offload, offload_in_turn};
use pico_serve::{ApiError, Body, Response, WithHeaders, printable};

use crate::request::Call;

/// What a 415 says can be undone.
pub(crate) const CODINGS: HeaderValue = HeaderValue::from_static("gzip, zstd");
/// A smaller page is sent as it is.
const COMPRESSED_MIN_BYTES: usize = 1 << 10;
/// A larger one is compressed off the I/O threads.
const IN_PLACE_MAX_BYTES: usize = 128 << 10;
/// A zstd frame says how much memory its decoder needs, which may be 32 MiB at most.
const WINDOW_LOG_MAX: u32 = 25;

#[derive(Clone, Copy)]
enum Coding {
    Gzip,
    Zstd,
}

/// What a request's body holds, with the room that this takes.
pub(crate) struct Content {
    pub(crate) bytes: Bytes,
    _charge: Charge,
}

impl Coding {
    fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        }
    }

    /// Copies up to `max_bytes` of what `body` holds, and returns how many that was.
    fn decode(self, body: &[u8], max_bytes: usize, out: &mut impl Write) -> io::Result<u64> {
        let decoder: Box<dyn Read> = match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(body)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(body)?;
                decoder.window_log_max(WINDOW_LOG_MAX)?;
                Box::new(decoder)
            }
        };
        io::copy(&mut decoder.take(max_bytes as u64), out)
    }

    fn encode(self, body: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip => {
                let mut encoder =
                    flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(body).and_then(|()| encoder.finish())
            }
            Self::Zstd => zstd::bulk::compress(body, 1),
        }
    }
}

impl Call<'_> {
    /// The body of one record for a stream of this type. A stream of plain bytes takes it as it came, since programs
    /// may rely on that.
    pub(crate) async fn record_content(
        &self,
        content_type: &ContentType,
    ) -> Result<Content, ApiError> {
        let is_encoded = self.head.headers.contains_key(header::CONTENT_ENCODING);
        match is_encoded && *content_type != ContentType::default() {
            true => self.content().await,
            false => Ok(self.as_it_came()),
        }
    }

    /// The body, with its `Content-Encoding` undone.
    pub(crate) async fn content(&self) -> Result<Content, ApiError> {
        match self.coding()?.filter(|_| !self.body.is_empty()) {
            Some(coding) => Box::pin(self.decode(coding)).await,
            None => Ok(self.as_it_came()),
        }
    }

    fn as_it_came(&self) -> Content {
        Content { bytes: self.body.clone(), _charge: Charge::default() }
    }

    fn coding(&self) -> Result<Option<Coding>, ApiError> {
        let values = self.head.headers.get_all(header::CONTENT_ENCODING);
        let names = values.iter().flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
        let names = names.map(|name| name.trim_ascii().to_ascii_lowercase());
        let mut names = names.filter(|name| !name.is_empty() && name != b"identity");
        match (names.next().as_deref(), names.next()) {
            (None, _) => Ok(None),
            (Some(b"gzip" | b"x-gzip"), None) => Ok(Some(Coding::Gzip)),
            (Some(b"zstd"), None) => Ok(Some(Coding::Zstd)),
            _ => {
                let message = "Content-Encoding is gzip or zstd, and only one of them";
                Err(ApiError::new(
                    StatusCode::UNSUPPORTED_MEDIA_TYPE,
                    "unsupported_encoding",
                    message,
                ))
            }
        }
    }

    /// It decodes twice, first only to measure, so that it takes no memory before it has been given the room.
    async fn decode(&self, coding: Coding) -> Result<Content, ApiError> {
        let undecodable =
            |error| ApiError::bad_request(format!("the body is not {}: {error}", coding.name()));
        let (body, max_bytes) = (self.body.clone(), self.context.options.request_max_bytes);
        let measure = move || coding.decode(&body, max_bytes.saturating_add(1), &mut io::sink());
        let size_bytes = offload_in_turn(measure).await.map_err(undecodable)? as usize;
        self.charge_content(size_bytes);
        if size_bytes > max_bytes {
            let message = format!(
                "once decompressed, the body is over the limit of {max_bytes} bytes (--max-request-size)"
            );
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message));
        }
        let (body, charge) = (self.body.clone(), self.room_for_content(size_bytes).await?);
        let bytes = offload_in_turn(move || {
            let mut bytes = Vec::with_capacity(size_bytes);
            coding.decode(&body, size_bytes, &mut bytes).map(|_| bytes)
        });
        Ok(Content { bytes: bytes.await.map_err(undecodable)?.into(), _charge: charge })
    }

    /// Compresses a page, if its reader accepts that and it pays.
    pub(crate) async fn compressed(&self, mut response: Response) -> Response {
        let (Body::Whole(page), Some(coding)) = (response.body(), self.accepted()) else {
            return response;
        };
        let (page, size_bytes) = (page.clone(), page.len());
        let encoded = match size_bytes {
            ..COMPRESSED_MIN_BYTES => return response,
            COMPRESSED_MIN_BYTES..IN_PLACE_MAX_BYTES => coding.encode(&page),
            _ => offload(move || coding.encode(&page)).await,
        };
        let Some(encoded) = encoded.ok().filter(|encoded| encoded.len() < size_bytes) else {
            return response;
        };
        *response.body_mut() = Body::Whole(encoded.into());
        // A strong tag would promise the same bytes as the plain page has.
        let tag = response
            .headers()
            .get(header::ETAG)
            .map(|tag| printable([b"W/", tag.as_bytes()].concat()));
        response
            .with(header::CONTENT_ENCODING, HeaderValue::from_static(coding.name()))
            .with_some(header::ETAG, tag)
    }

    /// At equal weight it is gzip: a proxy in Node passes on a browser's `zstd`, and cannot undo it.
    fn accepted(&self) -> Option<Coding> {
        let list = self.head.headers.get(header::ACCEPT_ENCODING)?.to_str().ok()?;
        let weight_of = |wanted: &str| {
            let mut items =
                list.split(',').map(|item| item.split_once(';').unwrap_or((item, "q=1")));
            let (_, weight) = items.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted))?;
            weight.split_once('=')?.1.trim().parse::<f32>().ok()
        };
        let gzip = weight_of("gzip").or_else(|| weight_of("*")).unwrap_or(0.0);
        match weight_of("zstd").unwrap_or(0.0) {
            zstd if zstd > gzip => Some(Coding::Zstd),
            _ => (gzip > 0.0).then_some(Coding::Gzip),
        }
    }
}
