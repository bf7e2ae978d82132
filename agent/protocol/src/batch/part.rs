//! Cuts operations into parts that each fit one transaction.
//!
//! A part is `put LENGTH KEY\nVALUE` and `delete KEY\n`, repeated. It is not JSON, because
//! escaping a unit's record a second time could push it past the store's limit.

use crate::store::{self, Error, Guard, Limits, Op, Txn};

/// Bytes kept free for the key of the part and for the guard.
const HEADROOM: usize = 256;

pub fn fits(txn: &Txn, limits: Limits) -> bool {
    let guards = txn.guards.iter().map(|guard| match guard {
        Guard::WrittenAt(key, _) | Guard::Leased(key, _) => key.len(),
        Guard::Holds(key, value) => key.len() + value.len(),
    });
    let ops = txn.ops.iter().map(|op| match op {
        Op::Put(key, value) | Op::PutLeased(key, value, _) => key.len() + value.len(),
        Op::Delete(key) => key.len(),
    });
    txn.guards.len().max(txn.ops.len()) <= limits.ops
        && guards.chain(ops).sum::<usize>() <= limits.bytes
}

pub fn split(ops: Vec<Op>, limits: Limits) -> impl Iterator<Item = store::Result<Vec<u8>>> {
    let room = limits.bytes.saturating_sub(HEADROOM);
    let mut ops = ops.into_iter().map(encode).peekable();
    std::iter::from_fn(move || {
        let mut part = ops.next()?;
        if part.len() > room {
            return Some(Err(Error::Refused(format!(
                "one record takes {} bytes, and the store takes {room} at most; shorten the unit",
                part.len()
            ))));
        }
        // One operation of the transaction deletes the part itself.
        for _ in 2..limits.ops {
            match ops.next_if(|op| part.len() + op.len() <= room) {
                Some(op) => part.extend(op),
                None => break,
            }
        }
        Some(Ok(part))
    })
}

fn encode(op: Op) -> Vec<u8> {
    match op {
        Op::Put(key, value) | Op::PutLeased(key, value, _) => {
            [format!("put {} {key}\n", value.len()).into_bytes(), value].concat()
        }
        Op::Delete(key) => format!("delete {key}\n").into_bytes(),
    }
}

pub fn decode(key: &str, mut part: &[u8]) -> store::Result<Vec<Op>> {
    let mut ops = Vec::new();
    while !part.is_empty() {
        ops.push(next_op(&mut part).ok_or_else(|| {
            Error::Refused(format!(
                "the store's record {key} cannot be read; restore or delete that key"
            ))
        })?);
    }
    Ok(ops)
}

fn next_op(rest: &mut &[u8]) -> Option<Op> {
    let end = rest.iter().position(|&byte| byte == b'\n')?;
    let line = str::from_utf8(rest.split_off(..=end)?).ok()?;
    match line.strip_suffix('\n')?.split_once(' ')? {
        ("delete", key) => Some(Op::Delete(key.into())),
        ("put", sized) => {
            let (length, key) = sized.split_once(' ')?;
            let value = rest.split_off(..length.parse::<usize>().ok()?)?;
            Some(Op::Put(key.into(), value.into()))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_keep_to_the_limits_and_lose_nothing() {
        let limits = Limits { ops: 4, bytes: 400 };
        let ops: Vec<Op> = (0..40)
            .map(|n| match n % 3 {
                0 => Op::Delete(format!("units/{n}")),
                _ => Op::Put(format!("units/{n}"), b"a\n ".repeat(n)),
            })
            .collect();
        let mut again = Vec::new();
        for part in split(ops.clone(), limits) {
            let part = part.unwrap();
            let some = decode("part", &part).unwrap();
            assert!(part.len() + HEADROOM <= limits.bytes && some.len() < limits.ops);
            again.extend(some);
        }
        assert_eq!(again, ops);
    }

    #[test]
    fn a_cut_part_is_refused_by_name() {
        let error = decode("staged/b/0", b"put 9 units/a\nshort").unwrap_err();
        assert!(error.to_string().contains("staged/b/0"));
    }
}
