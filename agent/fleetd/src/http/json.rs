//! Reads JSON from a client in bounded memory, and as leniently as Go's decoder does.

use super::reply::{Failure, Result};
use fleet_model::{bom, limits};
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, IntoDeserializer};
use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;

/// No request of ours is deeper than 5.
const DEPTH: usize = 32;
/// The longest unit text, with every byte written as `\u0000`.
const STRING: usize = 6 * limits::UNIT_TEXT;
/// Units, machines or operations in one request.
pub const ITEMS: usize = 25_000;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("unable to decode body: {0}")]
    Shape(#[from] ShapeError),
    #[error("unable to decode body: {0}")]
    Syntax(#[from] serde_json::Error),
    /// It is about what the JSON says, so a place in the JSON would mislead.
    #[error("{}", .0.0)]
    Refused(Refusal),
}

#[derive(Debug, thiserror::Error)]
enum ShapeError {
    #[error("it is UTF-16; send it as UTF-8")]
    Utf16,
    #[error("it is nested deeper than the limit of {DEPTH}")]
    TooDeep,
    #[error("it has more than the limit of {0} items and fields; send it in parts")]
    TooManyMembers(usize),
    #[error("one string alone exceeds the limit on a unit's text, {} KiB", limits::UNIT_TEXT >> 10)]
    StringTooLong,
}

/// Why [`list`] stopped at an item.
#[derive(Debug)]
struct Refusal(String);

thread_local! {
    /// serde's errors carry only text, and a derived `Deserialize` takes no context. So a refusal
    /// waits here while its error unwinds to [`parse`], which is on the same thread.
    static REFUSAL: Cell<Option<Refusal>> = const { Cell::new(None) };
}

/// Decodes the first value of `body`, which may have `members` array items and object fields.
pub fn decode<'a, T: Deserialize<'a>>(body: &'a [u8], members: usize) -> Result<T> {
    parse(body, members).map_err(Failure::bad)
}

fn parse<'a, T: Deserialize<'a>>(body: &'a [u8], members: usize) -> Result<T, Error> {
    let body = bom::strip_bytes(body);
    check_shape(body, members)?;
    let parsed = T::deserialize(&mut serde_json::Deserializer::from_slice(body));
    let refusal = REFUSAL.take();
    parsed.map_err(|error| refusal.map_or(Error::Syntax(error), Error::Refused))
}

/// Applies the limits that serde has no hook for. They cover unknown fields too.
fn check_shape(body: &[u8], members: usize) -> Result<(), ShapeError> {
    if body.starts_with(b"\xff\xfe") || body.starts_with(b"\xfe\xff") {
        return Err(ShapeError::Utf16);
    }
    let (mut depth, mut commas, mut at) = (0, 0, 0);
    while let Some(byte) = body.get(at) {
        at += 1;
        match byte {
            b'[' | b'{' if depth == DEPTH => return Err(ShapeError::TooDeep),
            b'[' | b'{' => depth += 1,
            b']' | b'}' if depth <= 1 => break,
            b']' | b'}' => depth -= 1,
            b',' if commas == members => return Err(ShapeError::TooManyMembers(members)),
            b',' => commas += 1,
            b'"' => at = string_end(body, at)?,
            _ => {}
        }
    }
    Ok(())
}

fn string_end(body: &[u8], start: usize) -> Result<usize, ShapeError> {
    let mut at = start;
    while at - start <= STRING {
        match body.get(at) {
            None | Some(b'"') => return Ok(at + 1),
            Some(b'\\') => at += 2,
            Some(_) => at += 1,
        }
    }
    Err(ShapeError::StringTooLong)
}

/// A struct whose field names, declared in lower case, match in any case.
pub struct AnyCase<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for AnyCase<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Object<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Object<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
                from_any_case(map)
            }
        }

        deserializer.deserialize_map(Object(PhantomData)).map(Self)
    }
}

pub fn from_any_case<'de, T: Deserialize<'de>, A: de::MapAccess<'de>>(
    map: A,
) -> Result<T, A::Error> {
    T::deserialize(MapAccessDeserializer::new(LowerKeys(map)))
}

struct LowerKeys<A>(A);

impl<'de, A: de::MapAccess<'de>> de::MapAccess<'de> for LowerKeys<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        let Some(mut key) = self.0.next_key::<String>()? else {
            return Ok(None);
        };
        key.make_ascii_lowercase();
        seed.deserialize(key.into_deserializer()).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.0.next_value_seed(seed)
    }
}

/// Collects an array, and stops at the first item that `admit` refuses.
pub fn list<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
    admit: impl FnMut(&T) -> Result<(), String>,
) -> Result<Vec<T>, D::Error> {
    struct Array<T, F>(F, PhantomData<T>);

    impl<'de, T: Deserialize<'de>, F: FnMut(&T) -> Result<(), String>> de::Visitor<'de>
        for Array<T, F>
    {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an array")
        }

        fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut seq: A) -> Result<Vec<T>, A::Error> {
            let mut items = Vec::new();
            while let Some(item) = seq.next_element()? {
                if let Err(why) = (self.0)(&item) {
                    let error = de::Error::custom(&why);
                    REFUSAL.set(Some(Refusal(why)));
                    return Err(error);
                }
                items.push(item);
            }
            Ok(items)
        }
    }

    deserializer.deserialize_seq(Array(admit, PhantomData))
}

/// An array of at most [`ITEMS`].
pub struct Few<T>(pub Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Few<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut room = 0..ITEMS;
        let full = || format!("a list exceeds the limit of {ITEMS} items; send it in parts");
        list(deserializer, |_| room.next().map(drop).ok_or_else(full)).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_has_no_place_and_does_not_outlive_its_request() {
        let many = format!("[{}0]", "0,".repeat(ITEMS));
        let few = |body: &str| parse::<Few<u8>>(body.as_bytes(), usize::MAX).err().unwrap();
        assert_eq!(
            few(&many).to_string(),
            "a list exceeds the limit of 25000 items; send it in parts"
        );
        assert!(matches!(few("[true]"), Error::Syntax(_)));
    }
}
