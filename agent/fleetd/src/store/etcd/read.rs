//! Reading any number of ranges, page by page, at one revision.

use super::fault::{Fault, Kind};
use super::link::{Link, Patience};
use super::{MAX_OPS, relative, revision_of};
use crate::store::{Entry, Lease, Listing, Range, Revision};
use etcd_client::{Client, GetOptions, GetResponse, KeyValue, KvClient, Txn, TxnOp, TxnOpResponse};
use futures_util::future::try_join_all;
use std::collections::VecDeque;

/// etcd limits a page by keys, not bytes. One that turns out larger is asked for in smaller parts.
const PAGE_BYTES: usize = 8 << 20;
const PAGE_KEYS: i64 = 2048;
const SHRINK_BY: u8 = 8;
/// How often to start over because a compaction took the revision away between two pages.
const RESTARTS: u32 = 4;

/// A range's first key, and all else about it.
type Get = (Vec<u8>, GetOptions);
/// The store's revision, and an answer for each range.
type Page = (Revision, Vec<GetResponse>);

/// What is left to read of one range.
struct Rest {
    /// The range's place in the request.
    index: usize,
    from: Vec<u8>,
    options: GetOptions,
}

pub async fn read(link: &Link, prefix: &str, ranges: &[Range]) -> Result<Listing, Fault> {
    let mut pager = Pager {
        link,
        prefix,
        ranges_per_page: MAX_OPS,
        keys_per_range: PAGE_KEYS,
    };
    for _ in 0..RESTARTS {
        match pager.read(ranges).await {
            Err(fault) if fault.kind == Kind::Compacted => {}
            done => return done,
        }
    }
    pager.read(ranges).await
}

struct Pager<'a> {
    link: &'a Link,
    prefix: &'a str,
    ranges_per_page: usize,
    keys_per_range: i64,
}

impl Pager<'_> {
    async fn read(&mut self, ranges: &[Range]) -> Result<Listing, Fault> {
        let mut queue: VecDeque<_> = (0..)
            .zip(ranges)
            .map(|(index, range)| whole(index, self.prefix, range))
            .collect();
        let mut found = Vec::new();
        // To etcd, 0 means the current revision.
        let mut revision = 0;
        while revision == 0 || !queue.is_empty() {
            let (read_at, answers) = match self.page(&queue, revision).await {
                Err(fault) if fault.kind == Kind::Oversize && !self.is_smallest() => {
                    self.shrink();
                    continue;
                }
                page => page?,
            };
            if revision == 0 {
                revision = read_at;
            }
            let mut answers = answers.into_iter();
            let asked = queue.len().min(self.ranges_per_page);
            for mut rest in queue.drain(..asked).collect::<Vec<_>>() {
                let Some(mut answer) = answers.next() else {
                    return Err(Fault::new(Kind::Broken, "its answer left out a range"));
                };
                let (index, pairs) = (rest.index, answer.take_kvs());
                if let Some(last) = pairs.last().filter(|_| answer.more()) {
                    rest.from = [last.key(), b"\0"].concat();
                    queue.push_back(rest);
                }
                let entries = pairs
                    .into_iter()
                    .filter_map(|kv| entry(self.prefix, self.link.base, kv));
                found.extend(entries.map(|entry| (index, entry)));
            }
        }
        found.sort_by_key(|(index, _)| *index);
        Ok(Listing {
            revision: revision + self.link.base,
            entries: found.into_iter().map(|(_, entry)| entry).collect(),
        })
    }

    async fn page(&self, queue: &VecDeque<Rest>, revision: Revision) -> Result<Page, Fault> {
        let get = |rest: &Rest| {
            let options = rest.options.clone().with_limit(self.keys_per_range);
            (rest.from.clone(), options)
        };
        let mut gets: Vec<_> = queue.iter().take(self.ranges_per_page).map(get).collect();
        if gets.is_empty() {
            // etcd answers an empty transaction without asking the leader what is current.
            gets.push((self.prefix.into(), GetOptions::new()));
        }
        let bytes = if self.is_smallest() {
            usize::MAX
        } else {
            PAGE_BYTES
        };
        let (gets, together) = (&gets, self.link.takes_read_transactions());
        let ask = |client: Client| async move {
            let kv = client.kv_client().max_decoding_message_size(bytes);
            if together {
                in_one_transaction(kv, gets, revision).await
            } else {
                one_by_one(kv, gets, revision).await
            }
        };
        self.link.ask(Patience::READ, ask).await
    }

    fn is_smallest(&self) -> bool {
        self.ranges_per_page == 1 && self.keys_per_range == 1
    }

    fn shrink(&mut self) {
        self.ranges_per_page = (self.ranges_per_page / usize::from(SHRINK_BY)).max(1);
        self.keys_per_range = (self.keys_per_range / i64::from(SHRINK_BY)).max(1);
    }
}

async fn in_one_transaction(
    mut kv: KvClient,
    gets: &[Get],
    revision: Revision,
) -> Result<Page, Fault> {
    let get = |(key, options): &Get| TxnOp::get(key.clone(), at(options, revision));
    let txn = Txn::new().and_then(gets.iter().map(get).collect::<Vec<_>>());
    let page = kv.txn(txn).await?;
    let answers = page.op_responses().into_iter().map_while(|op| match op {
        TxnOpResponse::Get(answer) => Some(answer),
        _ => None,
    });
    Ok((revision_of(page.header())?, answers.collect()))
}

/// The first answer fixes the revision, and the other ranges are then asked for side by side.
async fn one_by_one(kv: KvClient, gets: &[Get], mut revision: Revision) -> Result<Page, Fault> {
    let get = |(key, options): &Get, revision| {
        let (mut kv, key, options) = (kv.clone(), key.clone(), at(options, revision));
        async move { kv.get(key, options).await }
    };
    let (mut gets, mut answers) = (gets.iter(), Vec::new());
    if revision == 0
        && let Some(first) = gets.next()
    {
        let answer = get(first, revision).await?;
        revision = revision_of(answer.header())?;
        answers.push(answer);
    }
    answers.extend(try_join_all(gets.map(|rest| get(rest, revision))).await?);
    Ok((revision, answers))
}

fn at(options: &GetOptions, revision: Revision) -> Option<GetOptions> {
    Some(options.clone().with_revision(revision.cast_signed()))
}

fn whole(index: usize, prefix: &str, range: &Range) -> Rest {
    let (Range::Key(start) | Range::Prefix(start) | Range::KeysUnder(start)) = range;
    let from = format!("{prefix}{start}").into_bytes();
    let mut end = from.clone();
    if let Some(last) = end.last_mut() {
        // No byte of UTF-8 is 0xff.
        *last += 1;
    }
    let options = match range {
        Range::Key(_) => GetOptions::new(),
        Range::Prefix(_) => GetOptions::new().with_range(end),
        Range::KeysUnder(_) => GetOptions::new().with_range(end).with_keys_only(),
    };
    Rest {
        index,
        from,
        options,
    }
}

fn entry(prefix: &str, base: Revision, pair: KeyValue) -> Option<Entry> {
    Some(Entry {
        key: relative(prefix, pair.key())?,
        revision: pair.mod_revision().cast_unsigned() + base,
        lease: (pair.lease() != 0).then(|| Lease(pair.lease())),
        value: pair.into_key_value().1,
    })
}
