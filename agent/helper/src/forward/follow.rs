//! Follows the routes file, and reports each good version of it once.

use crate::report::Recurring;
use crate::routes::Routes;
use crate::{net, words};
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, mem};

/// Between two looks while inotify cannot tell, as when the directory is missing. Connections may
/// be waiting meanwhile, so it is no longer than this.
const LOOK_PAUSE: Duration = Duration::from_millis(500);

const DIRECTORY_GONE: Flags = Flags::IN_DELETE_SELF.union(Flags::IN_MOVE_SELF);
const FILE_CHANGED: Flags = Flags::IN_MOVE
    .union(Flags::IN_CLOSE_WRITE)
    .union(Flags::IN_ATTRIB)
    .union(Flags::IN_DELETE);

pub struct Follower {
    path: PathBuf,
    inotify: Inotify,
    /// On the directory, since each version of the file is a new inode.
    watch: Option<WatchDescriptor>,
    look_at: Option<Instant>,
    last_good: Option<Routes>,
    unusable: bool,
    trouble: Recurring,
}

impl Follower {
    pub fn new(path: PathBuf, now: Instant) -> nix::Result<Self> {
        Ok(Self {
            path,
            inotify: Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?,
            watch: None,
            look_at: Some(now),
            last_good: None,
            unusable: false,
            trouble: Recurring::default(),
        })
    }

    pub fn next_turn(&self) -> Option<Instant> {
        self.look_at
    }

    pub fn on_event(&mut self, now: Instant) {
        for event in self.inotify.read_events().unwrap_or_default() {
            // An event with no name is about the directory, or says that events were lost.
            if event.name.is_none() || event.name.as_deref() == self.path.file_name() {
                self.look_at = Some(now);
            }
        }
    }

    pub fn changed(&mut self, now: Instant) -> Option<Routes> {
        self.look_at.take_if(|at| *at <= now)?;
        // Before the read, so that no version can come between the two unseen.
        self.watch_directory();
        let bytes = fs::read(&self.path);
        if self.watch.is_none() || bytes.as_ref().is_err_and(net::is_shortage) {
            self.look_at = Some(now + LOOK_PAUSE);
        }
        let decode = |bytes: Vec<u8>| Routes::decode(&bytes).map_err(|error| error.to_string());
        let routes = bytes.map_err(words::cause).and_then(decode);
        let was_unusable = mem::replace(&mut self.unusable, routes.is_err());
        match routes {
            Ok(routes) if self.last_good.as_ref() != Some(&routes) => {
                return Some(self.last_good.insert(routes).clone());
            }
            Err(cause) if !was_unusable => self.complain(&cause, now),
            _ => {}
        }
        None
    }

    /// Watching the same directory again changes nothing, and one that took its place is found.
    fn watch_directory(&mut self) {
        let parent = self.path.parent().filter(|dir| *dir != Path::new(""));
        let flags = FILE_CHANGED | DIRECTORY_GONE | Flags::IN_ONLYDIR;
        let watch = self
            .inotify
            .add_watch(parent.unwrap_or(Path::new(".")), flags)
            .ok();
        if let Some(old) = mem::replace(&mut self.watch, watch).filter(|&old| Some(old) != watch) {
            let _ = self.inotify.rm_watch(old);
        }
    }

    fn complain(&mut self, cause: &str, now: Instant) {
        let (path, cause) = (self.path.display(), words::one_line(cause));
        let meanwhile = match self.last_good {
            Some(_) => "keeping the last good routes",
            None => "connections wait for it",
        };
        self.trouble
            .warn(now, format_args!("cannot use {path}: {cause}; {meanwhile}"));
    }
}

impl AsFd for Follower {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}
