//! Runs the commands of `docs/tutorial.md`, under constant requests.

use fleet_lab::{Lab, scenarios};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

scenarios![
    #[main]
    the_tutorial_loses_no_request
];

const PAGE: &str = include_str!("../../../../docs/tutorial.md");
/// The client stops by itself after this long.
const LONGEST: Duration = Duration::from_secs(600);

fn the_tutorial_loses_no_request(lab: &Lab) {
    lab.add_packages(&["python3", "haproxy"]);
    let cluster = lab.cluster(3);
    let [a, _, c] = cluster.hosts();
    let blocks = PAGE
        .split("```sh\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap());
    let mut commands = blocks.flat_map(str::lines);
    for command in commands.by_ref() {
        a.run(command);
        if command.starts_with("curl") {
            break;
        }
    }
    let machines = Mutex::new(Vec::from_iter(cluster.hosts.iter().map(|host| host.ip())));
    let serving = || {
        let machines = machines.lock().unwrap();
        let up = |port: &u16| machines.iter().any(|ip| get(ip, *port, "/health").is_ok());
        (8081..=8083).filter(up).count()
    };
    fleet_lab::wait_until("all three serve", || lab.on_switch(serving) == 3);

    let (over, end) = (AtomicBool::new(false), Instant::now() + LONGEST);
    let pace = |pause| {
        std::thread::sleep(Duration::from_millis(pause));
        !over.load(Ordering::Relaxed) && Instant::now() < end
    };
    let (answers, counts) = std::thread::scope(|scope| {
        let _stop = SetOnDrop(&over);
        let requests =
            || std::iter::from_fn(|| pace(20).then(|| get(a.ip(), 8080, "/"))).collect::<Vec<_>>();
        let samples = || std::iter::from_fn(|| pace(100).then(serving)).collect::<Vec<_>>();
        let answers = scope.spawn(move || lab.on_switch(requests));
        let counts = scope.spawn(move || lab.on_switch(samples));
        for command in commands {
            if command.ends_with("# fails") {
                a.fails(command).says("KeyError: 'GRETING'");
            } else {
                a.run(command);
            }
            if command == "fleetctl drain c" {
                assert_eq!(c.active_units("web@*"), [""; 0]);
                machines.lock().unwrap().retain(|ip| *ip != c.ip());
                c.reboot();
                cluster.hosts[0].wait_machines(3);
                c.wait_for("systemctl show -p StatusText fleet | grep 'units.*using'");
                machines.lock().unwrap().push(c.ip());
            }
        }
        over.store(true, Ordering::Relaxed);
        (answers.join().unwrap(), counts.join().unwrap())
    });

    let lost: Vec<_> = answers.iter().filter(|answer| answer.is_err()).collect();
    assert!(
        lost.is_empty(),
        "lost {} of {}: {lost:?}",
        lost.len(),
        answers.len()
    );
    assert_eq!(
        counts.iter().min(),
        Some(&2),
        "instances that served at once"
    );
    assert!(answers.contains(&Ok("Welcome\n".into())));
    assert_eq!(answers.last(), Some(&Ok("Hello\n".into())));
    assert_eq!(c.active_units("web@*").len(), 1);
    println!("{} requests, none lost", answers.len());
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// The body of a 200 answer. One try only.
fn get(ip: &str, port: u16, path: &str) -> Result<String, String> {
    let patience = Duration::from_secs(20);
    let exchange = || {
        let mut stream =
            TcpStream::connect_timeout(&SocketAddr::new(ip.parse().unwrap(), port), patience)?;
        stream.set_read_timeout(Some(patience))?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).map(|_| answer)
    };
    let answer = exchange().map_err(|error| error.to_string())?;
    match answer.split_once("\r\n\r\n") {
        Some((head, body)) if head.split(' ').nth(1) == Some("200") => Ok(body.to_owned()),
        _ => Err(answer),
    }
}
