//! A pool of the pipes through which `splice` moves bytes without copying them.

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::pipe2;
use std::os::fd::OwnedFd;
use std::rc::Rc;

/// In bytes. All pipes together stay well within what the kernel grants an unprivileged user.
pub const CAPACITY: usize = 256 << 10;

pub struct Pipe {
    pub reader: OwnedFd,
    pub writer: OwnedFd,
    _counted: Rc<()>,
}

pub struct Pipes {
    /// All empty.
    idle: Vec<Pipe>,
    /// Each pipe holds a reference, so one that is dropped with bytes in it makes room for another.
    count: Rc<()>,
    most: usize,
}

impl Pipes {
    pub fn new(most: usize) -> Self {
        Self {
            idle: Vec::new(),
            count: Rc::new(()),
            most,
        }
    }

    /// Without a pipe, the caller copies.
    pub fn take(&mut self) -> Option<Pipe> {
        self.idle.pop().or_else(|| self.create())
    }

    /// It must be empty, or the next connection would get this one's bytes.
    pub fn give_back(&mut self, pipe: Pipe) {
        self.idle.push(pipe);
    }

    fn create(&self) -> Option<Pipe> {
        if Rc::strong_count(&self.count) > self.most {
            return None;
        }
        let (reader, writer) = pipe2(OFlag::O_NONBLOCK | OFlag::O_CLOEXEC).ok()?;
        // A smaller pipe is only slower.
        let _ = fcntl(&writer, FcntlArg::F_SETPIPE_SZ(CAPACITY as i32));
        Some(Pipe {
            reader,
            writer,
            _counted: Rc::clone(&self.count),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pool_is_bounded_and_a_dropped_pipe_makes_room() {
        let mut pipes = Pipes::new(2);
        let (first, second) = (pipes.take().unwrap(), pipes.take().unwrap());
        assert!(pipes.take().is_none());
        drop(first);
        pipes.give_back(second);
        let taken: Vec<Pipe> = (0..3).filter_map(|_| pipes.take()).collect();
        assert_eq!(taken.len(), 2);
    }
}
