//! Reads what a command prints, and keeps only its last line.

use crate::words::{self, LONGEST_LINE};
use std::io::{ErrorKind, PipeReader, Read};
use std::mem;
use std::os::fd::{AsFd, BorrowedFd};

/// In bytes. A command that prints more has run wild, and reading on would only burn time.
pub const MOST_OUTPUT: usize = 1 << 20;

pub struct Output {
    /// Non-blocking. It is gone once every writer has closed it.
    pipe: Option<PipeReader>,
    total: usize,
    lines: LastLine,
}

impl Output {
    pub fn new(pipe: PipeReader) -> Self {
        Self {
            pipe: Some(pipe),
            total: 0,
            lines: LastLine::default(),
        }
    }

    pub fn pipe(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    pub fn is_flood(&self) -> bool {
        self.total > MOST_OUTPUT
    }

    /// Reads what is there, and never waits for more.
    pub fn read(&mut self) {
        let mut buffer = [0; 4 << 10];
        while !self.is_flood()
            && let Some(pipe) = &mut self.pipe
        {
            match pipe.read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Ok(0) | Err(_) => self.pipe = None,
                Ok(count) => {
                    self.total += count;
                    self.lines.feed(&buffer[..count]);
                }
            }
        }
    }

    pub fn last_line(self) -> String {
        self.lines.finish()
    }
}

/// The beginning of the last line that is not blank.
#[derive(Default)]
struct LastLine {
    last: Vec<u8>,
    current: Vec<u8>,
}

impl LastLine {
    fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            match byte {
                b'\n' | b'\r' if !self.current.is_empty() => {
                    mem::swap(&mut self.last, &mut self.current);
                    self.current.clear();
                }
                ..=b' ' if self.current.is_empty() => {}
                _ if self.current.len() < LONGEST_LINE => self.current.push(byte),
                _ => {}
            }
        }
    }

    fn finish(mut self) -> String {
        self.feed(b"\n");
        words::one_line(&String::from_utf8_lossy(&self.last))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last(parts: &[&[u8]]) -> String {
        let mut lines = LastLine::default();
        parts.iter().for_each(|part| lines.feed(part));
        lines.finish()
    }

    #[test]
    fn the_last_line_that_is_not_blank_is_kept() {
        assert_eq!(
            last(&[b"first\n  no res", b"ponse\r\n \t\n\n"]),
            "no response"
        );
        assert_eq!(last(&[b"first\nunended \xff"]), "unended \u{fffd}");
        assert_eq!(last(&[&[b'x'; 5000]]), "x".repeat(200));
        assert_eq!(last(&[]), "");
    }
}
