//! The forwarder beside haproxy. Both are on host `a`, and the server and its clients are on `b`.

use std::io::{Read, Write};
use std::net::TcpStream;

use fleet_lab::{Cluster, Host, Lab, PATIENCE};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use nix::unistd::Pid;

use super::{FRONT, cpu, memory, number_before, server};
use crate::rig::{number, number_after};
use crate::table::{Row, megabytes};

const FORWARDER: &str = "fleet-forward@front.service";
const HAPROXY: &str = "floor.service";
/// haproxy gains from `splice` under some loads and loses under others, so it gets a port for each way.
const SIDES: [(&str, u16); 3] = [(FORWARDER, 80), (HAPROXY, 81), (HAPROXY, 82)];
/// Many short rounds, so that the sides of one meet the same noise.
const ROUNDS: usize = 31;
/// `wrk -d` takes only whole seconds, so a signal ends each run.
const RUN_SECONDS: f64 = 0.25;
/// For the proxies, the server and wrk alike, so that other work disturbs them less.
const NICE: i32 = -15;
const IDLE_CONNECTIONS: u64 = 10_000;
/// The open files that either proxy keeps for pipes and for itself, at most.
const SPARE_FILES: u64 = 300;

struct Load {
    what: &'static str,
    /// For wrk.
    options: &'static str,
    path: &'static str,
    /// Takes the work that was done, and its rate, from wrk's report.
    work: fn(&str) -> (f64, f64),
    rate: fn(f64) -> String,
    /// Shows the seconds of CPU for one piece of work.
    cost: fn(f64) -> String,
}

const LOADS: [Load; 3] = [
    Load {
        what: "requests",
        options: "-c 64",
        path: "small",
        work: requests,
        rate: a_second,
        cost: microseconds,
    },
    Load {
        what: "new connections",
        options: "-c 32 -H 'Connection: close'",
        path: "small",
        work: requests,
        rate: a_second,
        cost: microseconds,
    },
    Load {
        what: "bulk throughput",
        options: "-c 4",
        path: "large",
        work: bytes,
        rate: |rate| format!("{:.0} MB a second", rate / 1e6),
        cost: |cost| format!("{:.0} µs a MB", cost * 1e12),
    },
];

fn requests(report: &str) -> (f64, f64) {
    (
        number_before(report, "requests in"),
        number_after(report, "Requests/sec"),
    )
}

/// The report's two sizes, such as `1.25GB`, are the total and the rate.
fn bytes(report: &str) -> (f64, f64) {
    let size = |word: &str| {
        let units = [("KB", 1 << 10), ("MB", 1 << 20), ("GB", 1 << 30)];
        (units.into_iter())
            .find_map(|(unit, bytes)| Some(number(word.strip_suffix(unit)?) * f64::from(bytes)))
    };
    let mut sizes = report.split_whitespace().filter_map(size);
    (sizes.next().zip(sizes.next())).unwrap_or_else(|| panic!("nothing was read:\n{report}"))
}

fn a_second(rate: f64) -> String {
    format!("{rate:.0} a second")
}

fn microseconds(cost: f64) -> String {
    format!("{:.1} µs each", cost * 1e6)
}

pub fn beside_haproxy(lab: &Lab, cluster: &Cluster) -> Vec<Row> {
    let [a, b] = cluster.hosts();
    let (_, files) = getrlimit(RLIMIT_NOFILE).expect("there is a limit of open files");
    setrlimit(RLIMIT_NOFILE, files, files).expect("the soft limit can be raised");
    let idle = IDLE_CONNECTIONS.min((files - SPARE_FILES) / 2);

    b.run("head -c 16M /dev/urandom >/run/large");
    let web = server("Port=8000") + "[Service]\nEnvironment=CONNECTIONS=12000\n";
    a.put("app/web.service", web)
        .put("app/front.socket", FRONT)
        .put("haproxy.cfg", haproxy_config(b, idle))
        .run("fleetctl apply app");
    a.run(format!(
        "systemd-run -u {HAPROXY} haproxy -db -f /root/haproxy.cfg"
    ));
    for (_, port) in SIDES {
        b.wait_for(format!("curl -sf {}:{port}/small", a.ip()));
    }

    let [ours, floor] = [SIDES[0], SIDES[1]].map(|side| idle_memory(lab, a, side, idle));
    let what = format!(
        "forwarder over haproxy: resident memory with {},{:03} idle connections",
        idle / 1000,
        idle % 1000
    );
    let memory = Row::over(what, ours, floor, megabytes).ratio_at_most(1.0);

    let (load_core, proxy_core) = two_cores();
    pin(a, FORWARDER, proxy_core);
    pin(a, HAPROXY, proxy_core);
    pin(b, "web.service", load_core);
    let rows = LOADS.iter().flat_map(|load| load.compare(a, b, load_core));
    rows.chain([memory]).collect()
}

fn haproxy_config(backend: &Host, connections: u64) -> String {
    let ip = backend.ip();
    format!(
        "global
           nbthread 1
           maxconn {connections}
           maxpipes 64
           tune.pipesize 262144
         defaults
           mode tcp
           balance leastconn
           option tcp-smart-accept
           option tcp-smart-connect
           timeout connect 5s
           timeout client 5m
           timeout server 5m
         listen copying
           bind :81
           server web {ip}:8000
         listen splicing
           bind :82
           option splice-response
           server web {ip}:8000\n"
    )
}

/// Each connection has had one answer, so it holds whatever a used connection keeps.
fn idle_memory(lab: &Lab, host: &Host, (unit, port): (&str, u16), count: u64) -> f64 {
    let connect = |_| {
        let mut stream = TcpStream::connect((host.ip(), port)).expect("the proxy listens");
        (stream.set_read_timeout(Some(PATIENCE))).expect("a socket takes a timeout");
        ask(&mut stream, "keep-alive");
        stream
    };
    let crowd: Vec<_> = lab.on_switch(|| (0..count).map(connect).collect());
    let bytes = memory(host, &host.property(unit, "MainPID"), "Rss");
    // This shows that each was held. It also makes the server close first: otherwise the proxy's
    // ports would stay in TIME_WAIT, and each later `connect` would search long for a free one.
    for mut stream in crowd {
        ask(&mut stream, "close");
        assert_eq!(
            stream.read(&mut [0]).ok(),
            Some(0),
            "{unit} passes the end on"
        );
    }
    bytes
}

#[track_caller]
fn ask(stream: &mut TcpStream, connection: &str) {
    let request = format!("GET /small HTTP/1.1\r\nHost: web\r\nConnection: {connection}\r\n\r\n");
    let mut answer = [0; 512];
    let length = (stream.write_all(request.as_bytes())).and_then(|()| stream.read(&mut answer));
    assert!(answer[..length.expect("the proxy answers")].ends_with(b"hello"));
}

/// The first and the last that this process may use.
fn two_cores() -> (usize, usize) {
    let allowed = sched_getaffinity(Pid::from_raw(0)).expect("a process has cores");
    let mut cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true));
    let first = cores.next().expect("a process has a core");
    (first, cores.next_back().unwrap_or(first))
}

fn pin(host: &Host, unit: &str, core: usize) {
    let pid = host.property(unit, "MainPID");
    host.run(format!(
        "taskset -a -p -c {core} {pid}; renice -n {NICE} -p {pid}"
    ));
}

#[derive(Clone, Copy, Default)]
struct Sample {
    rate: f64,
    cost: f64,
}

/// Ours and the floor, from the round with the median ratio, against each of haproxy's two ways.
/// The one with the lower ratio comes first.
fn median_rounds(rounds: &[[Sample; 3]], figure: fn(Sample) -> f64) -> [(f64, f64); 2] {
    let by_ratio = |a: &(f64, f64), b: &(f64, f64)| (a.0 / a.1).total_cmp(&(b.0 / b.1));
    let mut medians = [1, 2].map(|side| {
        let pair = |round: &[Sample; 3]| (figure(round[0]), figure(round[side]));
        let mut pairs: Vec<_> = rounds.iter().map(pair).collect();
        pairs.sort_by(by_ratio);
        pairs[pairs.len() / 2]
    });
    medians.sort_by(by_ratio);
    medians
}

impl Load {
    /// The rate, and then the cost. The rate alone would hide a slow proxy behind a slower client.
    fn compare(&self, proxy: &Host, client: &Host, core: usize) -> [Row; 2] {
        let round = |number| {
            let mut samples = [Sample::default(); 3];
            // Each round begins with another side, since a run inherits the sockets of the last.
            for side in (0..SIDES.len()).map(|turn| (number + turn) % SIDES.len()) {
                samples[side] = self.run(proxy, SIDES[side], client, core);
            }
            samples
        };
        let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
        let [rate, _] = median_rounds(&rounds, |sample| sample.rate);
        let [_, cost] = median_rounds(&rounds, |sample| sample.cost);
        let what = format!("forwarder over haproxy: {}", self.what);
        [
            Row::over(what, rate.0, rate.1, self.rate).ratio_at_least(0.9),
            Row::over("the same: the proxy's CPU", cost.0, cost.1, self.cost),
        ]
    }

    fn run(&self, proxy: &Host, (unit, port): (&str, u16), client: &Host, core: usize) -> Sample {
        let cgroup = proxy.property(unit, "ControlGroup");
        let before = cpu(proxy, &cgroup);
        let (options, ip, path) = (self.options, proxy.ip(), self.path);
        let report = client.run(format!(
            "nice -n {NICE} taskset -c {core} timeout --foreground --preserve-status -s INT {RUN_SECONDS} \
             wrk -t 1 -d 1s {options} http://{ip}:{port}/{path}"
        ));
        let (used, report) = (cpu(proxy, &cgroup) - before, report.stdout);
        let is_clean = !report.contains("Socket errors") && !report.contains("Non-2xx");
        assert!(is_clean, "requests through {unit} failed:\n{report}");
        let (work, rate) = (self.work)(&report);
        Sample {
            rate,
            cost: used / work,
        }
    }
}
