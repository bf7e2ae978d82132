//! Reads this machine's journal with journalctl, within limits on lines, bytes and time.

use super::ANSWER_BYTES;
use crate::schema::encode;
use fleet_model::logs::{Line, Logs, Page, Request, Search};
use serde_json::Value;
use std::io::{BufRead, BufReader, Read};
use std::process::{ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

/// How journalctl begins its complaint about a `--grep` that it cannot compile.
pub const BAD_PATTERN: &str = "Bad pattern";
/// For journalctl to search the journal. It leaves the asker time to get the answer.
const SEARCH_TIME: Duration = Duration::from_secs(9);
/// While following, lines that come this soon after the first go into the same answer.
const GATHER: Duration = Duration::from_millis(100);
/// An entry that is longer as JSON is passed over.
const ENTRY_BYTES: u64 = 1024 * 1024;
const MESSAGE_CHARS: usize = 8192;
const FIELDS: &str = "--output-fields=MESSAGE,PRIORITY,SYSLOG_IDENTIFIER,_COMM,_PID,\
                      _SYSTEMD_UNIT,UNIT,OBJECT_SYSTEMD_UNIT,COREDUMP_UNIT";

pub fn read(request: &Request, wait: Duration) -> Result<Logs, String> {
    read_since(request, None, wait, &|| false)
}

/// Without a cursor, leaves out what came before `since_us`. Stops waiting once `is_over`.
pub fn read_since(
    request: &Request,
    since_us: Option<u64>,
    wait: Duration,
    is_over: &dyn Fn() -> bool,
) -> Result<Logs, String> {
    let since = since_us.filter(|_| request.after.is_none()).map(since);
    run(request, since.as_slice(), wait, is_over)
}

/// It waits only once it has searched all that is there, so that a slow search is never taken for
/// silence.
pub fn search(search: &Search, wait: Duration) -> Result<Page, String> {
    let (mut request, filter) = (search.request()?, &search.filter);
    let read = |request: &Request, wait| {
        let grep = filter.grep.iter().map(|it| format!("--grep={it}"));
        let priority = filter.priority.map(|it| format!("--priority={it}"));
        // journalctl takes a cursor or a time, and not both.
        let since_ms = filter.since_ms.filter(|_| request.after.is_none());
        let since = since_ms.map(|ms| since(ms.saturating_mul(1000)));
        let options = Vec::from_iter(grep.chain(priority).chain(since));
        run(request, &options, wait, &|| false)
    };
    // No index serves a pattern, so the next search must not begin at the last match again.
    let end = match request.after.is_none() || filter.grep.is_some() {
        true => end_of_journal()?,
        false => None,
    };
    let mut logs = read(&request, Duration::ZERO)?;
    if logs.lines.is_empty() {
        request.after = end.or(request.after);
        if !wait.is_zero() {
            logs = read(&request, wait)?;
        }
        logs.cursor = logs.cursor.or(request.after);
    }
    Ok(search.page(logs))
}

/// The cursor of the last entry, whoever wrote it.
fn end_of_journal() -> Result<Option<String>, String> {
    let mut command = journalctl();
    command.args(["--lines=1", "--output=json", "--output-fields=PRIORITY"]);
    let output = command.stdin(Stdio::null()).output().map_err(failed)?;
    Ok(parse(&output.stdout).map(|(_, cursor)| cursor))
}

fn failed(error: std::io::Error) -> String {
    format!("cannot run journalctl: {error}")
}

fn run(
    request: &Request,
    options: &[String],
    wait: Duration,
    is_over: &dyn Fn() -> bool,
) -> Result<Logs, String> {
    let forward = request.after.is_some() || request.wait_ms.is_some();
    let following = !wait.is_zero();
    let mut child = command(request, forward, following)
        .args(options)
        .spawn()
        .map_err(failed)?;
    let gathered = (child
        .stdout
        .take()
        .ok_or(std::io::ErrorKind::BrokenPipe.into()))
    .and_then(entries)
    .map(|entries| gather(&entries, request, following.then_some(wait), is_over));
    if !matches!(gathered, Ok((_, true))) {
        let _ = child.kill();
    }
    let ended = child.wait_with_output().map_err(failed)?;
    let (mut logs, whole) = gathered.map_err(failed)?;
    if whole && logs.lines.is_empty() && !ended.status.success() && !ended.stderr.is_empty() {
        let complaint = String::from_utf8_lossy(&ended.stderr);
        return Err(match complaint.trim() {
            it if it.starts_with(BAD_PATTERN) => it.to_owned(),
            it => format!("journalctl failed: {it}"),
        });
    }
    if logs.truncated && logs.lines.is_empty() {
        let limit = SEARCH_TIME.as_secs();
        return Err(format!(
            "journalctl found nothing in {limit} s; try again, or search a shorter time"
        ));
    }
    if !forward {
        logs.lines.reverse();
    }
    Ok(logs)
}

pub fn journalctl() -> Command {
    let mut command = Command::new("journalctl");
    // The agent's own variables would let the child speak for it to systemd.
    command.env_clear();
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.args(["--quiet", "--no-pager"]);
    command
}

/// The option for entries from this time on, in microseconds since 1970.
pub fn since(us: u64) -> String {
    format!("--since=@{}.{:06}", us / 1_000_000, us % 1_000_000)
}

fn command(request: &Request, forward: bool, following: bool) -> Command {
    let mut command = journalctl();
    command.args(["--all", "--output=json", FIELDS]);
    let units = request.also.iter().chain([&request.unit]);
    command.args(units.map(|name| format!("--unit={name}")));
    let until = |ms: u64| format!("--until=@{}.{:03}", ms / 1000, ms % 1000);
    command.args(request.until_ms.map(until));
    let after = request.after.as_ref();
    // --after-cursor skips a line unseen if the cursor's own entry is gone, or is another unit's.
    command.args(after.map(|cursor| format!("--cursor={cursor}")));
    // Newest first, so that a limit costs the oldest lines, and --lines counts from --until.
    match forward {
        true => command.arg("--no-tail"),
        false => command.args(["--reverse", &format!("--lines={}", request.lines)]),
    };
    command.args(following.then_some("--follow"));
    command.stdin(Stdio::null());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Each line with its cursor. The reader ends with the pipe, or with the receiver.
fn entries(output: ChildStdout) -> std::io::Result<Receiver<(Line, String)>> {
    let (sender, receiver) = mpsc::sync_channel(16);
    let read = move || {
        let (mut output, mut json) = (BufReader::new(output), Vec::new());
        while let Ok(1..) = (&mut output).take(ENTRY_BYTES).read_until(b'\n', &mut json) {
            if parse(&json).is_some_and(|entry| sender.send(entry).is_err()) {
                return;
            }
            json.clear();
        }
    };
    let thread = std::thread::Builder::new().name("journal".into());
    thread.spawn(read).map(|_| receiver)
}

/// Also says whether journalctl came to its own end.
fn gather(
    entries: &Receiver<(Line, String)>,
    request: &Request,
    wait: Option<Duration>,
    is_over: &dyn Fn() -> bool,
) -> (Logs, bool) {
    let forward = request.after.is_some() || request.wait_ms.is_some();
    let mut deadline = Instant::now() + wait.unwrap_or(SEARCH_TIME);
    let (mut logs, mut bytes) = (Logs::default(), 0);
    while logs.lines.len() < request.lines && !logs.truncated {
        let left = deadline.saturating_duration_since(Instant::now());
        match entries.recv_timeout(left.min(GATHER)) {
            Err(RecvTimeoutError::Disconnected) => return (logs, true),
            Err(RecvTimeoutError::Timeout) if wait.is_some() && is_over() => break,
            Err(RecvTimeoutError::Timeout) if left > GATHER => {}
            Err(RecvTimeoutError::Timeout) if wait.is_some() => break,
            Err(RecvTimeoutError::Timeout) => logs.truncated = true,
            Ok((_, cursor)) if request.after.as_ref() == Some(&cursor) => {}
            Ok((line, cursor)) => {
                bytes += encode(&line).len() + 1;
                logs.truncated = bytes > ANSWER_BYTES;
                if !logs.truncated {
                    if forward || logs.cursor.is_none() {
                        logs.cursor = Some(cursor);
                    }
                    logs.lines.push(line);
                }
                if wait.is_some() {
                    deadline = deadline.min(Instant::now() + GATHER);
                }
            }
        }
    }
    (logs, false)
}

fn parse(json: &[u8]) -> Option<(Line, String)> {
    let entry: Value = serde_json::from_slice(json).ok()?;
    let field = |name: &str| entry.get(name).and_then(text);
    let first = |names: &[&str]| names.iter().find_map(|name| field(name));
    let units = [
        "UNIT",
        "OBJECT_SYSTEMD_UNIT",
        "COREDUMP_UNIT",
        "_SYSTEMD_UNIT",
    ];
    let line = Line {
        time_us: field("__REALTIME_TIMESTAMP")?.parse().ok()?,
        unit: first(&units).unwrap_or_default(),
        identifier: first(&["SYSLOG_IDENTIFIER", "_COMM"]).unwrap_or_default(),
        pid: field("_PID").and_then(|pid| pid.parse().ok()),
        priority: field("PRIORITY").and_then(|level| level.parse().ok()),
        message: field("MESSAGE").unwrap_or_default(),
    };
    Some((line, field("__CURSOR")?))
}

/// journalctl writes a value that is not plain text as an array of bytes, and a field that
/// repeats as an array of values.
fn text(value: &Value) -> Option<String> {
    let whole = match value {
        Value::String(text) => text.clone(),
        Value::Array(items) if items.iter().all(Value::is_u64) => {
            let bytes = items
                .iter()
                .filter_map(|item| item.as_u64()?.try_into().ok());
            String::from_utf8_lossy(&bytes.collect::<Vec<u8>>()).into_owned()
        }
        Value::Array(items) => text(items.first()?)?,
        _ => return None,
    };
    Some(match whole.char_indices().nth(MESSAGE_CHARS) {
        Some((cut, _)) => format!("{}...", whole.split_at(cut).0),
        None => whole,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_that_is_not_plain_text_is_still_read() {
        let json = br#"{"__CURSOR":"c","__REALTIME_TIMESTAMP":"7","MESSAGE":[27,104,255],
            "_COMM":["sh","x"],"_SYSTEMD_UNIT":"a.service","_PID":"12"}"#;
        let (line, cursor) = parse(json).unwrap();
        assert_eq!(line.to_string(), "sh[12]: \x1bh\u{fffd}");
        assert_eq!((line.time_us, &*line.unit, &*cursor), (7, "a.service", "c"));
    }

    #[test]
    fn an_answer_stays_under_its_size_and_keeps_the_newest_cursor() {
        let (sender, receiver) = mpsc::channel();
        for n in 0..200 {
            let message = "\0".repeat(MESSAGE_CHARS);
            let line = Line {
                message,
                ..Line::default()
            };
            sender.send((line, n.to_string())).unwrap();
        }
        let request = Request::last("a.service".parse().unwrap(), "m".parse().unwrap(), 200);
        let (logs, whole) = gather(&receiver, &request, None, &|| false);
        assert!(logs.truncated && !whole && !logs.lines.is_empty());
        assert!(encode(&logs.lines).len() <= ANSWER_BYTES + 1);
        assert_eq!(logs.cursor.as_deref(), Some("0"));
    }
}
