//! The costliest bad requests that we know: as large as allowed, and wrong only at the very end.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use crate::rig::{Rig, inside, lab};
use crate::table::{Row, megabytes, time};

const BODY: usize = 16 << 20;
/// Leaves a unit's rules just under their limit, so that the agent has to check them.
const WORDS: usize = 7000;

fn option(section: &str, name: &str, value: &str) -> String {
    format!(r#"{{"section":"{section}","name":"{name}","value":"{value}"}}"#)
}

/// A full batch of units with these options, and then one with a bad name.
fn batch(options: &[String]) -> String {
    let (options, end) = (options.join(","), r#"{"name":"/","verb":"load"}]}"#);
    let mut body = String::from(r#"{"changes":["#);
    for n in 0.. {
        let change = format!(r#"{{"name":"u{n}.service","verb":"load","options":[{options}]}},"#);
        if body.len() + change.len() + end.len() > BODY {
            break;
        }
        body += &change;
    }
    body + end
}

fn bodies() -> Vec<(&'static str, String)> {
    let rule = |name, value: &str| option("X-Fleet", name, value);
    let fill = |word: &str| word.repeat(WORDS);
    // Each pattern nearly matches each peer, at every place in its name.
    let peer = |n| rule("MachineOf", &format!("{}{n}.service", "a".repeat(240)));
    let mut near_misses: Vec<_> = (0..63).map(peer).collect();
    near_misses.push(rule(
        "Conflicts",
        &format!("*{}b* ", "a".repeat(120)).repeat(4),
    ));
    let nested = format!(
        r#"{{"x":{}{}}}"#,
        "[".repeat(BODY / 2 - 4),
        "]".repeat(BODY / 2 - 4)
    );
    vec![
        (
            "one value",
            batch(&[option("Unit", "A", &"x".repeat(BODY - 200))]),
        ),
        ("nesting", nested),
        (
            "small units",
            batch(&[option("Unit", "Description", &"x".repeat(600))]),
        ),
        (
            "small options",
            batch(&vec![option("Unit", "A", "b"); 40_000]),
        ),
        (
            "`Conflicts=` globs",
            batch(&[rule("Conflicts", &fill("* "))]),
        ),
        ("globs that nearly match `MachineOf=`", batch(&near_misses)),
        (
            "`MachineMetadata=` items",
            batch(&[rule("MachineMetadata", fill(r#"\"a=b\" "#).trim())]),
        ),
    ]
}

pub fn requests() -> Vec<Row> {
    let lab = lab();
    let rig = Rig::alone(&lab);
    let host = &rig.hosts[0];
    let send = |(what, body): (&'static str, String)| {
        // A fresh agent has a fresh peak.
        host.run("systemctl restart fleet.service");
        host.wait_machines(1);
        let head = format!(
            "POST /fleet/v1/batch HTTP/1.0\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        let (began, mut answer) = (Instant::now(), String::new());
        let asked = UnixStream::connect(inside(host, "/run/fleet.sock")).and_then(|mut stream| {
            stream.set_read_timeout(Some(fleet_lab::secs(20)))?;
            stream.write_all(head.as_bytes())?;
            stream.write_all(body.as_bytes())?;
            stream.read_to_string(&mut answer)
        });
        let took = began.elapsed().as_secs_f64();
        let refused = answer
            .split(' ')
            .nth(1)
            .is_some_and(|code| code.starts_with('4'));
        assert!(refused, "{what}: {asked:?} {answer}");
        let peak = rig.memory("VmHWM");
        eprintln!("    {what}: {}, {}", time(took), megabytes(peak));
        (what, took, peak)
    };
    let results: Vec<_> = bodies().into_iter().map(send).collect();
    let slowest = results.iter().max_by(|a, b| a.1.total_cmp(&b.1));
    let largest = results.iter().max_by(|a, b| a.2.total_cmp(&b.2));
    let ((slow, took, _), (large, _, peak)) = slowest.zip(largest).expect("there are requests");
    vec![
        Row::new(
            format!("16 MiB bad request: slowest refusal ({slow})"),
            time(*took),
        )
        .reach("≤ 1 s", *took <= 1.0),
        Row::new(
            format!("the same: agent's highest peak ({large})"),
            megabytes(*peak),
        )
        .reach("≤ 64 MB", *peak <= 64e6),
    ]
}
