//! A host's files and disks, whether it is on or off.

use std::fs;

use crate::{Host, Job, Must, Output, quote};

impl Host {
    /// Runs a shell command on its files, whether it is on or off. It must succeed.
    #[track_caller]
    pub fn on_disk(&self, script: impl AsRef<str>) -> Output {
        self.file_job(script.as_ref(), b"").wait().succeeded()
    }

    /// Writes a file and the folders above it, whether the host is on or off. A relative path
    /// starts at `/root`, as commands do.
    #[track_caller]
    pub fn put(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        let script = format!(
            r#"file={}; mkdir -p -- "$(dirname -- "$file")"; cat >"$file""#,
            quote(path)
        );
        self.file_job(&script, content.as_ref()).wait().succeeded();
        self
    }

    /// [`put`](Self::put) for a program.
    #[track_caller]
    pub fn put_executable(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        self.put(path, content)
            .on_disk(format!("chmod 755 -- {}", quote(path)));
        self
    }

    /// Copies a file of this machine to the host, as a program.
    #[track_caller]
    pub fn upload(&self, from: impl AsRef<std::path::Path>, to: &str) -> &Self {
        let from = from.as_ref();
        self.put_executable(
            to,
            fs::read(from).must(format_args!("read {}", from.display())),
        )
    }

    /// The text of a file, or "" if there is none yet.
    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        self.on_disk(format!("[ ! -e {0} ] || cat -- {0}", quote(path)))
            .stdout
    }

    /// The bytes of a file, which must exist.
    #[track_caller]
    pub fn read_bytes(&self, path: &str) -> Vec<u8> {
        self.file_job(&format!("cat -- {}", quote(path)), b"")
            .bytes()
    }

    #[track_caller]
    pub fn exists(&self, path: &str) -> bool {
        self.on_disk(format!("[ ! -e {} ] || echo yes", quote(path)))
            .text()
            == "yes"
    }

    /// What its generators have logged, in all boots.
    pub fn kmsg(&self) -> String {
        self.0.kmsg.stdout()
    }

    /// Puts a tmpfs of `mebibytes` on `dir`, with the same contents, until the next boot. A
    /// program that has files open there needs a restart to see it.
    #[track_caller]
    pub fn small_disk(&self, dir: &str, mebibytes: u32) {
        self.run(format!(
            "mkdir -p {0}; cd {0}; mount -t tmpfs -o size={mebibytes}m tmpfs {0}; cp -a . {0}",
            quote(dir)
        ));
    }

    /// Uses up the space of a [`small_disk`](Self::small_disk).
    #[track_caller]
    pub fn fill_disk(&self, dir: &str) {
        self.run(format!("mountpoint {}", quote(dir)));
        self.fails(format!("cat /dev/zero >>{}/.filler", quote(dir)))
            .says("No space left");
    }

    /// Undoes [`fill_disk`](Self::fill_disk).
    #[track_caller]
    pub fn free_disk(&self, dir: &str) {
        self.run(format!("rm {}/.filler", quote(dir)));
    }

    /// Files are reached from inside, where an absolute link cannot lead onto this machine.
    #[track_caller]
    fn file_job(&self, script: &str, input: &[u8]) -> Job {
        if self.is_on() {
            return self.spawn_with_input(format!("set -e; {script}"), input);
        }
        let mut command = self
            .0
            .image
            .chroot(&self.0.disk, &format!("cd /root; {script}"));
        Job::start(
            format!("{} (off)# {script}", self.name()),
            &mut command,
            input,
        )
    }
}
