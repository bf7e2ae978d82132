//! fleet 1.0's page tokens: the size and number of a page, as two little-endian 16-bit numbers.

use crate::http::query::Query;
use crate::http::reply::{Failure, Result};
use base64::prelude::{BASE64_URL_SAFE, Engine};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Page {
    All,
    Numbered { limit: u16, number: u16 },
}

impl Page {
    pub fn of(query: &Query, limit: impl TryInto<u16>) -> Result<Self> {
        let limit = limit.try_into().unwrap_or(u16::MAX).max(1);
        let token = match &Vec::from_iter(query.values("nextPageToken").take(2))[..] {
            _ if query.is_true("all") => return Ok(Self::All),
            [] => return Ok(Self::Numbered { limit, number: 1 }),
            [token] => BASE64_URL_SAFE.decode(token).map_err(|error| {
                Failure::bad(format!("illegal base64 data in page token: {error}"))
            })?,
            _ => return Err(Failure::bad("too many values for page token")),
        };
        match token[..] {
            [] => Err(Failure::bad("EOF")),
            [a, b, _, _, ..] if u16::from_le_bytes([a, b]) != limit => {
                Err(Failure::bad(format!("token limit must be {limit}")))
            }
            [_, _, 0, 0, ..] => Err(Failure::bad("token page must be greater than zero")),
            [_, _, c, d, ..] => Ok(Self::Numbered {
                limit,
                number: u16::from_le_bytes([c, d]),
            }),
            _ => Err(Failure::bad("unexpected EOF")),
        }
    }

    /// This page of `items`, and the token of the next if this one is full.
    pub fn cut<T>(self, items: impl IntoIterator<Item = T>) -> (Vec<T>, Option<String>) {
        let Self::Numbered { limit, number } = self else {
            return (items.into_iter().collect(), None);
        };
        let size = usize::from(limit);
        let rest = items.into_iter().skip(size * usize::from(number - 1));
        // The last page that a token can name takes all that is left, so that nothing is lost.
        let Some(next) = number.checked_add(1) else {
            return (rest.collect(), None);
        };
        let page: Vec<T> = rest.take(size).collect();
        let token = [limit.to_le_bytes(), next.to_le_bytes()].concat();
        let token = (page.len() == size).then(|| BASE64_URL_SAFE.encode(token));
        (page, token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(query: &str) -> Result<Page> {
        Page::of(&Query::of(query), 100)
    }

    #[test]
    fn a_full_page_has_fleets_token_for_the_next() {
        let (first, token) = page("").unwrap().cut(0..200);
        assert_eq!((first.len(), token.as_deref()), (100, Some("ZAACAA==")));
        let second = page("alt=json&nextPageToken=ZAACAA%3D%3D").unwrap();
        assert_eq!(second.cut(0..102), (vec![100, 101], None));
        assert_eq!(page("all=true").unwrap().cut(0..300).0.len(), 300);
    }

    #[test]
    fn bad_tokens_get_fleets_messages() {
        for (token, message) in [
            ("", "EOF"),
            ("ZAA=", "unexpected EOF"),
            ("CgACAA==", "token limit must be 100"),
            ("ZAAAAA==", "token page must be greater than zero"),
            ("a&nextPageToken=b", "too many values for page token"),
        ] {
            let refused = page(&format!("nextPageToken={token}"));
            assert_eq!(refused, Err(Failure::bad(message)));
        }
    }
}
