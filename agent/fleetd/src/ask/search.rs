//! Has a machine search its journal, also one of a release that knows no searches.

use super::journal::BAD_PATTERN;
use super::{Error, Question, UNREADABLE, ask};
use crate::shared::Shared;
use fleet_model::logs::{Logs, Page, Request, Search};
use serde_json::Value;

pub fn search(shared: &Shared, search: &Search) -> Result<Value, Error> {
    match ask(shared, &Question::Search(search.clone())) {
        Err(Error::Failed(_, why)) if why == UNREADABLE => {}
        Err(Error::Failed(_, why)) if why.starts_with(BAD_PATTERN) => {
            return Err(Error::BadPattern(why));
        }
        answer => return answer,
    }
    let failed =
        |error: serde_json::Error| Error::Failed(search.machine.clone(), error.to_string());
    let read =
        |request| serde_json::from_value(ask(shared, &Question::Logs(request))?).map_err(failed);
    serde_json::to_value(search_by_request(search.clone(), read)?).map_err(failed)
}

/// The question that such a machine knows would ignore a filter, and so is never sent with one.
fn search_by_request(
    mut search: Search,
    mut read: impl FnMut(Request) -> Result<Logs, Error>,
) -> Result<Page, Error> {
    let (id, filter) = (&search.machine, &search.filter);
    if filter.grep.is_some() || filter.priority.is_some() {
        let lack = "filter logs by pattern or priority";
        return Err(Error::Outdated(id.clone(), lack));
    }
    let mut request = (search.request()).map_err(|why| Error::Failed(id.clone(), why))?;
    // It cannot begin at a time, but it can go on from the last line before that.
    if let (true, None, Some(since_ms @ 1..)) = (search.forward, &search.after, filter.since_ms) {
        let last_before = Request {
            lines: 1,
            until_ms: Some(since_ms - 1),
            wait_ms: None,
            ..request.clone()
        };
        search.after = read(last_before)?.cursor;
        request.after.clone_from(&search.after);
    }
    Ok(search.page(read(request)?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use fleet_model::logs::Line;
    use serde_json::json;

    /// The journal has a line for each of 100 ms. Returns the times found, the cursor, and how many
    /// lines travelled.
    fn since(since_ms: u64) -> (Vec<u64>, Option<String>, usize) {
        let search = json!({"machine": "m", "units": ["a.service"], "lines": 3, "forward": true,
            "filter": {"sinceMs": since_ms}});
        let mut sent = 0;
        let read = |request: Request| {
            let first = request.after.map_or(1, |it| it.parse::<u64>().unwrap() + 1);
            let all = first..=request.until_ms.unwrap_or(100).min(100);
            let times = match request.wait_ms {
                Some(_) => Vec::from_iter(all.take(request.lines)),
                None => Vec::from_iter(all.rev().take(request.lines)),
            };
            sent += times.len();
            let line = |ms: &u64| Line {
                time_us: ms * 1000,
                ..Line::default()
            };
            Ok(Logs {
                lines: times.iter().map(line).collect(),
                cursor: times.iter().max().map(u64::to_string),
                truncated: false,
            })
        };
        let page = search_by_request(serde_json::from_value(search).unwrap(), read).unwrap();
        let times = page.lines.iter().map(|line| line.time_us / 1000);
        (times.collect(), page.cursor, sent)
    }

    #[test]
    fn an_earlier_release_sends_one_line_from_before_the_time() {
        assert_eq!(since(99), (vec![99, 100], Some("100".into()), 3));
        assert_eq!(since(500), (vec![], Some("100".into()), 1));
        assert_eq!(since(1), (vec![1, 2, 3], Some("3".into()), 3));
    }
}
