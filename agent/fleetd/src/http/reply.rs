//! Answers, and the failures that become error answers.

use crate::store;
use bytes::Bytes;
use fleet_model::api::{self, ErrorBody};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::StatusCode;
use hyper::header::{self, HeaderValue};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use serde::Serialize;
use std::convert::Infallible;

pub type Response = hyper::Response<UnsyncBoxBody<Bytes, Infallible>>;
pub type Result<T, E = Failure> = std::result::Result<T, E>;

pub const JSON: &str = "application/json";

/// Messages quote the request, which may be huge.
const MESSAGE_LIMIT: usize = 2048;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub status: StatusCode,
    pub message: String,
    /// The store's own error, if that is what failed.
    pub cause: Option<store::Error>,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let mut message = message.into();
        if message.len() > MESSAGE_LIMIT {
            let mut cut = (0..=MESSAGE_LIMIT).rev();
            let cut = cut.find(|&at| message.is_char_boundary(at));
            message.replace_range(cut.unwrap_or(0).., "...");
        }
        Self {
            status,
            message,
            cause: None,
        }
    }

    pub fn bad(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message.to_string())
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn is_store_unreachable(&self) -> bool {
        matches!(self.cause, Some(store::Error::Unavailable(_)))
    }

    pub fn is_outcome_unknown(&self) -> bool {
        matches!(self.cause, Some(store::Error::UnknownOutcome(_)))
    }

    pub fn response(self) -> Response {
        let error = api::Error {
            code: self.status.as_u16(),
            message: self.message,
        };
        let mut response = bytes(self.status, JSON, encode(&ErrorBody { error }).into());
        if self.status == StatusCode::TOO_MANY_REQUESTS {
            let headers = response.headers_mut();
            headers.insert(header::RETRY_AFTER, HeaderValue::from(1));
        }
        response
    }
}

impl From<store::Error> for Failure {
    fn from(error: store::Error) -> Self {
        use store::Error::{Full, LeaseEnded, Refused, Unavailable, UnknownOutcome};
        let failure = match &error {
            Unavailable(why) | Refused(why) => Self::unavailable(why),
            UnknownOutcome(why) => Self::unavailable(format!(
                "{why}; the outcome is unknown: the change may still take effect, so check with \
                 `fleetctl list-unit-files` or send it again"
            )),
            Full(why) => Self::new(
                StatusCode::INSUFFICIENT_STORAGE,
                format!("{why}; nothing was changed"),
            ),
            LeaseEnded => Self::unavailable(
                "the store was too slow to take so large a write, and nothing was changed; try \
                 again, or with fewer units",
            ),
        };
        Self {
            cause: Some(error),
            ..failure
        }
    }
}

pub fn json(value: &impl Serialize) -> Response {
    bytes(StatusCode::OK, JSON, encode(value).into())
}

/// An answer from this machine alone, because of `why`.
pub fn stale(value: &impl Serialize, why: &Failure) -> Response {
    let mut response = json(value);
    add_header(&mut response, api::STALE_HEADER, &why.message);
    response
}

/// Adds something that the reader of the answer should know. fleetctl prints it on stderr.
pub fn warn(response: &mut Response, warning: &str) {
    add_header(response, api::WARNING_HEADER, warning);
}

fn add_header(response: &mut Response, name: &'static str, text: &str) {
    // All that is left after the encoding is printable ASCII, which any header may hold.
    if let Ok(value) = HeaderValue::try_from(utf8_percent_encode(text, CONTROLS).to_string()) {
        response.headers_mut().append(name, value);
    }
}

pub fn empty(status: StatusCode) -> Response {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

pub fn bytes(status: StatusCode, content_type: &'static str, body: Bytes) -> Response {
    let mut response = empty(status).map(|_| Full::new(body).boxed_unsync());
    let content_type = HeaderValue::from_static(content_type);
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, content_type);
    response
}

/// Compact JSON with Go's escapes, as fleet 1.0 wrote it.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::with_capacity(256);
    let mut serializer = serde_json::Serializer::with_formatter(&mut out, GoEscapes);
    value
        .serialize(&mut serializer)
        .expect("answers have only string keys, so they always serialize");
    out
}

struct GoEscapes;

impl serde_json::ser::Formatter for GoEscapes {
    fn write_string_fragment<W>(&mut self, out: &mut W, fragment: &str) -> std::io::Result<()>
    where
        W: ?Sized + std::io::Write,
    {
        const ESCAPED: [char; 5] = ['<', '>', '&', '\u{2028}', '\u{2029}'];
        for piece in fragment.split_inclusive(ESCAPED) {
            let mut chars = piece.chars();
            match chars.next_back().filter(|last| ESCAPED.contains(last)) {
                Some(last) => write!(out, "{}\\u{:04x}", chars.as_str(), u32::from(last))?,
                None => out.write_all(piece.as_bytes())?,
            }
        }
        Ok(())
    }
}
