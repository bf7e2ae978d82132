//! Reads JSON from a client in bounded memory, and as leniently as Go's decoder does.

use super::reply::{Failure, Result};
use fleet_model::limits;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, IntoDeserializer};
use std::fmt;
use std::marker::PhantomData;

/// No request of ours is deeper than 5.
const DEPTH: usize = 32;
/// The longest unit text, with every byte written as `\u0000`.
const STRING: usize = 6 * limits::UNIT_TEXT;
/// Units, machines or operations in one request.
pub const ITEMS: usize = 25_000;
/// Marks an error of ours on its way through serde, which carries only text. It is about what
/// the JSON says, so a place in the JSON would mislead.
const REFUSAL: &str = "refused: ";

/// Decodes the first value of `body`, which may have `members` array items and object fields.
pub fn decode<'a, T: Deserialize<'a>>(body: &'a [u8], members: usize) -> Result<T> {
    let undecodable = |why| Failure::bad(format!("unable to decode body: {why}"));
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    check_shape(body, members).map_err(undecodable)?;
    T::deserialize(&mut serde_json::Deserializer::from_slice(body)).map_err(|error| {
        let why = error.to_string();
        let place = format!(" at line {} column {}", error.line(), error.column());
        match why.strip_prefix(REFUSAL) {
            Some(refusal) => Failure::bad(refusal.strip_suffix(&place).unwrap_or(refusal)),
            None => undecodable(why),
        }
    })
}

/// Applies the limits that serde has no hook for. They cover unknown fields too.
fn check_shape(body: &[u8], members: usize) -> Result<(), String> {
    if body.starts_with(b"\xff\xfe") || body.starts_with(b"\xfe\xff") {
        return Err("it is UTF-16; send it as UTF-8".into());
    }
    let (mut depth, mut commas, mut at) = (0, 0, 0);
    while let Some(byte) = body.get(at) {
        at += 1;
        match byte {
            b'[' | b'{' if depth == DEPTH => {
                return Err(format!("it is nested deeper than the limit of {DEPTH}"));
            }
            b'[' | b'{' => depth += 1,
            b']' | b'}' if depth <= 1 => break,
            b']' | b'}' => depth -= 1,
            b',' if commas == members => {
                return Err(format!(
                    "it has more than the limit of {members} items and fields; send it in parts"
                ));
            }
            b',' => commas += 1,
            b'"' => at = string_end(body, at)?,
            _ => {}
        }
    }
    Ok(())
}

fn string_end(body: &[u8], start: usize) -> Result<usize, String> {
    let mut at = start;
    while at - start <= STRING {
        match body.get(at) {
            None | Some(b'"') => return Ok(at + 1),
            Some(b'\\') => at += 2,
            Some(_) => at += 1,
        }
    }
    Err(format!(
        "one string alone exceeds the limit on a unit's text, {} KiB",
        limits::UNIT_TEXT >> 10
    ))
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
                (self.0)(&item).map_err(|why| de::Error::custom(format!("{REFUSAL}{why}")))?;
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
