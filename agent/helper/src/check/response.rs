//! Judges an HTTP response as it arrives, in bounded memory.

use super::judge::Outcome;
use httparse::{EMPTY_HEADER, ParserConfig, Status};

/// In bytes, with any interim responses. Common proxies allow no more.
const LONGEST_HEAD: usize = 8 << 10;
const MOST_HEADERS: usize = 128;
/// In bytes. Enough for a front page, which is what some check.
const LONGEST_BODY: usize = 1 << 20;
const LAST_CHUNK: [u8; 7] = *b"\r\n0\r\n\r\n";

/// The body after a good status is read to its end, so that the server logs no broken pipe.
pub enum Response {
    Head(Vec<u8>),
    Body { read: usize, end: BodyEnd },
}

pub enum BodyEnd {
    Length(usize),
    /// With the latest bytes. Data that looks like the last chunk only ends a good answer early.
    LastChunk([u8; LAST_CHUNK.len()]),
    Close,
}

impl Response {
    pub fn new() -> Self {
        Self::Head(Vec::new())
    }

    pub fn has_good_status(&self) -> bool {
        matches!(self, Self::Body { .. })
    }

    /// Returns the outcome once it is known.
    pub fn feed(&mut self, bytes: &[u8]) -> Option<Outcome> {
        match self {
            Self::Head(head) => {
                head.extend_from_slice(bytes);
                match parse(&head[..head.len().min(LONGEST_HEAD)]) {
                    Ok(Some((length, end))) => {
                        let body = head.split_off(length);
                        *self = Self::Body { read: 0, end };
                        self.feed(&body)
                    }
                    Ok(None) if head.len() < LONGEST_HEAD => None,
                    Ok(None) => Some(Err(format!(
                        "the answer's head is over {} KiB",
                        LONGEST_HEAD >> 10
                    ))),
                    Err(answer) => Some(Err(answer)),
                }
            }
            Self::Body { read, end } => {
                *read += bytes.len();
                if *read > LONGEST_BODY {
                    return Some(Err(format!(
                        "the answer's body is over {} MiB",
                        LONGEST_BODY >> 20
                    )));
                }
                end.is_reached(*read, bytes).then_some(Ok(()))
            }
        }
    }
}

/// Returns where the body begins and how it ends, once a good head is complete.
fn parse(bytes: &[u8]) -> Result<Option<(usize, BodyEnd)>, String> {
    let mut lenient = ParserConfig::default();
    lenient.allow_multiple_spaces_in_response_status_delimiters(true);
    lenient.ignore_invalid_headers_in_responses(true);
    let mut used = 0;
    loop {
        let mut headers = [EMPTY_HEADER; MOST_HEADERS];
        let mut head = httparse::Response::new(&mut headers);
        match lenient.parse_response(&mut head, &bytes[used..]) {
            Ok(Status::Complete(length)) => used += length,
            Ok(Status::Partial) => return Ok(None),
            Err(error) => return Err(format!("the answer is not HTTP/1: {error}")),
        }
        match head.code.unwrap_or(0) {
            100 | 102..=199 => {}
            200..=399 => return Ok(Some((used, BodyEnd::of(&head)))),
            code => return Err(format!("HTTP {code} {}", head.reason.unwrap_or(""))),
        }
    }
}

impl BodyEnd {
    fn of(head: &httparse::Response) -> Self {
        let header = |name: &str| {
            let found = head
                .headers
                .iter()
                .find(|h| h.name.eq_ignore_ascii_case(name));
            str::from_utf8(found?.value).ok()
        };
        if matches!(head.code, Some(204 | 304)) {
            Self::Length(0)
        } else if header("transfer-encoding").is_some() {
            // The head's own line break stands before a last chunk that is also the first.
            Self::LastChunk(*b"     \r\n")
        } else {
            let length = header("content-length").and_then(|text| text.trim().parse().ok());
            length.map_or(Self::Close, Self::Length)
        }
    }

    fn is_reached(&mut self, read: usize, bytes: &[u8]) -> bool {
        match self {
            Self::Length(length) => read >= *length,
            Self::LastChunk(latest) => {
                for &byte in &bytes[bytes.len().saturating_sub(LAST_CHUNK.len())..] {
                    latest[0] = byte;
                    latest.rotate_left(1);
                }
                *latest == LAST_CHUNK
            }
            Self::Close => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The outcome must be the same however the bytes arrive.
    fn judge(text: &str) -> Option<Outcome> {
        let [whole, dripped] = [text.len(), 1 + text.len() / 100].map(|size| {
            let mut response = Response::new();
            text.as_bytes()
                .chunks(size)
                .find_map(|part| response.feed(part))
        });
        assert_eq!(whole, dripped);
        whole
    }

    #[test]
    fn a_good_answer_passes_with_its_last_byte() {
        for text in [
            "HTTP/1.1 200 OK\r\ncontent-LENGTH: 2\r\n\r\nok",
            "HTTP/1.0 399\nContent-Length: 0\n\n",
            "HTTP/1.1 204 No Content\r\n\r\n",
            "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nLink: x\r\n\r\nHTTP/1.1 304 Same\r\n\r\n",
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        ] {
            assert_eq!(judge(text), Some(Ok(())), "{text}");
            assert_eq!(judge(&text[..text.len() - 1]), None, "{text}");
        }
    }

    #[test]
    fn a_bad_answer_is_named() {
        let long_head = format!("HTTP/1.1 200 OK\r\nA: {}\r\n\r\n", "a".repeat(LONGEST_HEAD));
        let long_body = format!("HTTP/1.1 200 OK\r\n\r\n{}", "a".repeat(LONGEST_BODY + 1));
        for (text, expected) in [
            ("HTTP/1.1 400 Bad Request\r\n\r\n", "HTTP 400 Bad Request"),
            ("HTTP/1.1 101 Switching\r\n\r\n", "HTTP 101"),
            ("SSH-2.0-OpenSSH\r\n", "not HTTP/1"),
            (&long_head, "head is over 8 KiB"),
            (
                &"HTTP/1.1 100 Continue\r\n\r\n".repeat(400),
                "head is over 8 KiB",
            ),
            (&long_body, "body is over 1 MiB"),
        ] {
            let answer = judge(text).unwrap().unwrap_err();
            assert!(answer.contains(expected), "{answer}");
        }
    }
}
