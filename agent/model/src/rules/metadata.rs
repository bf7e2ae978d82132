//! `MachineMetadata=`: what a unit asks of a machine's metadata.

use crate::Metadata;
use std::cmp::Ordering;
use std::collections::HashMap;

/// Requirements that must all be met. The `key=value` items of one key make one requirement, which
/// any of them meets.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MetadataRules(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Requirement {
    key: String,
    operator: Operator,
    values: Vec<String>,
    spelling: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Operator {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

/// Longer symbols come first, so that `<=` is not taken for `<`.
const OPERATORS: [(&str, Operator); 6] = [
    ("!=", Operator::NotEqual),
    ("<=", Operator::AtMost),
    (">=", Operator::AtLeast),
    ("<", Operator::Less),
    (">", Operator::Greater),
    ("=", Operator::Equal),
];

impl MetadataRules {
    pub fn shares_a_key_with(&self, other: &Self) -> bool {
        (self.0.iter()).any(|own| other.0.iter().any(|it| it.key == own.key))
    }

    /// Malformed items are left out.
    pub(super) fn of(items: &[String]) -> Self {
        let mut all: Vec<Requirement> = Vec::new();
        let mut choices = HashMap::new();
        for item in items {
            let Some((key, operator, value)) = split(item) else {
                continue;
            };
            let index = match operator {
                Operator::Equal => *choices.entry(key).or_insert(all.len()),
                _ => all.len(),
            };
            match all.get_mut(index) {
                Some(choice) => {
                    choice.values.push(value.into());
                    choice.spelling.extend([" or ", item]);
                }
                None => all.push(Requirement {
                    key: key.into(),
                    operator,
                    values: vec![value.into()],
                    spelling: item.clone(),
                }),
            }
        }
        Self(all)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first requirement that `metadata` fails, such as `role=web` or `zone=a or zone=b`.
    pub fn unmet(&self, metadata: &Metadata) -> Option<&str> {
        let unmet = self
            .0
            .iter()
            .find(|requirement| !requirement.is_met(metadata))?;
        Some(&unmet.spelling)
    }
}

impl Requirement {
    fn is_met(&self, metadata: &Metadata) -> bool {
        let Some(actual) = metadata.get(&self.key) else {
            return self.operator == Operator::NotEqual;
        };
        self.values.iter().any(|wanted| match self.operator {
            Operator::Equal => actual == wanted,
            Operator::NotEqual => compare(actual, wanted).is_ne(),
            Operator::Less => compare(actual, wanted).is_lt(),
            Operator::AtMost => compare(actual, wanted).is_le(),
            Operator::Greater => compare(actual, wanted).is_gt(),
            Operator::AtLeast => compare(actual, wanted).is_ge(),
        })
    }
}

/// As numbers if both are plain decimals, and otherwise as text.
fn compare(a: &str, b: &str) -> Ordering {
    let decimal = |text: &str| {
        let plain = !text.contains(char::is_alphabetic);
        text.parse::<f64>().ok().filter(|_| plain)
    };
    // Long serial numbers would lose their last digits as floats.
    if let (Ok(a), Ok(b)) = (a.parse::<i128>(), b.parse::<i128>()) {
        return a.cmp(&b);
    }
    let numeric = decimal(a)
        .zip(decimal(b))
        .and_then(|(a, b)| a.partial_cmp(&b));
    numeric.unwrap_or_else(|| a.cmp(b))
}

pub(super) fn is_well_formed(item: &str) -> bool {
    split(item).is_some()
}

fn split(item: &str) -> Option<(&str, Operator, &str)> {
    let (key, operator, value) = item.char_indices().find_map(|(at, _)| {
        let (key, rest) = item.split_at(at);
        OPERATORS.iter().find_map(|&(symbol, operator)| {
            Some((
                key.trim_ascii(),
                operator,
                rest.strip_prefix(symbol)?.trim_ascii(),
            ))
        })
    })?;
    // fleet 1.0 let the value of a plain `=` hold anything but another one.
    let reserved: &[char] = if operator == Operator::Equal {
        &['=']
    } else {
        &['=', '<', '>']
    };
    (!key.is_empty() && !value.is_empty() && !value.contains(reserved))
        .then_some((key, operator, value))
}
