//! A machine with a kernel of its own, which qemu emulates. It needs no KVM, and has no network.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::scratch::in_cgroup;
use crate::{Host, Job, Lab, Must, Output, quote, secs, wait_until};

/// Emulation is tens of times slower than a host.
const PATIENCE: Duration = secs(600);
/// Begins the line that follows a command's output, and has its exit code.
const END: &str = "lab-exit-code ";
const HARDWARE: &str = "-accel tcg -smp 1 -m 1024 -nodefaults -display none -nic none -no-reboot \
    -kernel kernel -initrd initrd -serial file:console -device virtio-rng-pci \
    -drive file=root.img,format=raw,if=virtio -drive file=second.img,format=raw,if=virtio \
    -chardev socket,id=shell,path=shell -device virtio-serial -device virtserialport,chardev=shell";
const KERNEL_OPTIONS: &str = "root=/dev/vda ro console=ttyS0 quiet panic=-1 fsck.mode=skip \
    mitigations=off no_timer_check cryptomgr.notests";

/// What a virtual machine has on its second disk, `/dev/vdb`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SecondDisk {
    /// An ext4 file system with no files.
    Empty,
    /// All of `/var`, which is then empty on the first. Nothing mounts it unasked.
    Var,
}

/// Unlike a [`Host`], it loses in a power cut what it has not written to its disks.
pub struct Vm {
    folder: PathBuf,
    cgroup: PathBuf,
    power: Option<Power>,
}

struct Power {
    qemu: Job,
    shell: BufReader<UnixStream>,
}

impl Lab {
    /// A virtual machine that is still off, with a copy of the files of `host`. That must be off,
    /// and have an image [with a kernel](crate::Image::with_kernel).
    #[track_caller]
    pub fn vm(&self, host: &Host, second: SecondDisk) -> Vm {
        assert!(!host.is_on(), "{} is on", host.name());
        let folder = self.folder("vm");
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", include_str!("scripts/disks.sh")]);
        command.args(["disks", if second == SecondDisk::Var { "var" } else { "" }]);
        host.mount_for(command.current_dir(&folder));
        let job = Job::start("making a virtual machine's disks", &mut command, b"");
        job.wait_within(PATIENCE).succeeded();
        Vm {
            folder,
            cgroup: self.outside(),
            power: None,
        }
    }
}

impl Vm {
    /// Switches it on with more options for the kernel, and waits for the end of the boot.
    #[track_caller]
    pub fn boot(&mut self, options: &str) -> &mut Self {
        assert!(self.power.is_none(), "the virtual machine is already on");
        let socket = self.folder.join("shell");
        let _ = fs::remove_file(&socket);
        let listener = UnixListener::bind(&socket).must("listen for qemu");
        listener.set_nonblocking(true).must("listen for qemu");
        let mut command = in_cgroup(&self.cgroup);
        command.arg("qemu-system-x86_64").current_dir(&self.folder);
        command.args(HARDWARE.split_whitespace());
        command.args(["-append", &format!("{KERNEL_OPTIONS} {options}")]);
        let mut qemu = Job::start("qemu", &mut command, b"");

        let mut stream = None;
        wait_until("qemu connects", || {
            assert!(qemu.is_running(), "qemu has ended: {}", qemu.stderr());
            stream = listener.accept().ok();
            stream.is_some()
        });
        let (stream, _) = stream.expect("just waited for");
        stream.set_read_timeout(Some(PATIENCE)).must("set a limit");
        let shell = BufReader::new(stream);
        self.power = Some(Power { qemu, shell });

        let state = self.try_run("systemctl is-system-running --wait");
        let booted = matches!(state.text().as_str(), "running" | "degraded");
        assert!(booted, "the boot did not finish:\n{state}");
        self
    }

    /// Kills qemu with SIGKILL.
    pub fn power_cut(&mut self) -> &mut Self {
        if let Some(power) = self.power.take() {
            power.qemu.kill();
        }
        self
    }

    /// Runs a shell command as root in `/root`, which must succeed. Of several, each must.
    #[track_caller]
    pub fn run(&mut self, script: impl AsRef<str>) -> Output {
        self.try_run(format!("set -e; {}", script.as_ref()))
            .succeeded()
    }

    /// Runs a shell command, whatever its exit code. Its standard error is in `stdout` too.
    #[track_caller]
    pub fn try_run(&mut self, script: impl AsRef<str>) -> Output {
        let (script, began) = (script.as_ref(), Instant::now());
        let Some(Power { shell, .. }) = &mut self.power else {
            panic!("the virtual machine is off");
        };
        let word = quote(&format!("cd /root; {script}"));
        let request = format!("sh -c {word} </dev/null; printf '\\n{END}%s\\n' $?\n");
        let sent = shell.get_mut().write_all(request.as_bytes());
        sent.must("send a command to the virtual machine");

        let mut stdout = String::new();
        let lines = shell.lines().map_while(Result::ok);
        for line in lines.take_while(|_| began.elapsed() < PATIENCE) {
            if let Some(code) = line.strip_prefix(END).and_then(|it| it.parse().ok()) {
                return Output {
                    command: format!("vm# {script}"),
                    code,
                    stdout,
                    stderr: String::new(),
                    took: began.elapsed(),
                };
            }
            stdout += &(line + "\n");
        }
        let console = fs::read(self.folder.join("console")).unwrap_or_default();
        let console = String::from_utf8_lossy(&console);
        panic!("the virtual machine did not finish `{script}`:\n{stdout}\n-- console\n{console}");
    }
}
