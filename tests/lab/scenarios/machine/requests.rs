//! The API on the installed socket: bad requests, and paging.

use super::{Machine, SLEEPER, awake_host, host_with};
use fleet_lab::{Lab, scenarios};
use serde_json::{Value, json};

scenarios![
    #[main]
    a_bad_request_is_refused_cheaply,
    listings_come_in_pages,
];

fn unit(state: &str, section: &str, name: &str, value: &str) -> String {
    let option = json!({"section": section, "name": name, "value": value});
    json!({"desiredState": state, "options": [option]}).to_string()
}

fn a_bad_request_is_refused_cheaply(lab: &Lab) {
    const WEB: &str = "/units/web.service";
    let host = awake_host(lab);
    let pid = host.agent_pid();
    let command = |value: &str| unit("launched", "Service", "ExecStart", value);
    let good = command("/bin/true");
    let long_name = format!("/units/{}.service", "n".repeat(248));
    let nested = format!(r#"{{"x":{}{}}}"#, "[".repeat(200_000), "]".repeat(200_000));
    let group = (0..65).map(|n| {
        let peer = json!({"section": "X-Fleet", "name": "MachineOf", "value": "spoke@0.service"});
        json!({"name": format!("spoke@{n}.service"), "verb": "load", "options": [peer]})
    });
    let group = json!({"changes": group.collect::<Vec<_>>()}).to_string();
    // Processor time, since the time on the clock depends on what else this machine is doing.
    let hundredths_used = || -> u32 {
        let sum = format!("set -- $(cat /proc/{pid}/stat); echo $((${{14}} + ${{15}}))");
        host.run(sum).text().parse().unwrap()
    };

    for (path, body, status, cause) in [
        (WEB, command("/bin/true\nUser=nobody"), 400, "newline"),
        (
            WEB,
            unit("loaded", "Unit]\n[Service", "A", "b"),
            400,
            "section",
        ),
        (WEB, unit("loaded", "Un]it", "A", "b"), 400, "section"),
        (WEB, unit("running", "Unit", "A", "b"), 400, "running"),
        (
            WEB,
            unit("loaded", "X-Fleet", "MachineMetadata", "ssd"),
            400,
            "MachineMetadata",
        ),
        ("/units/web@.service", good.clone(), 400, "template"),
        ("/units/..%2F..%2Fweb.service", good.clone(), 400, "name"),
        ("/units/%1B[2J.service", good.clone(), 400, "name"),
        (&long_name, good.clone(), 400, "255"),
        (WEB, command(&"x".repeat(256 << 10)), 400, "256 KiB"),
        (WEB, command(&"x".repeat(15 << 20)), 400, "limit"),
        (WEB, command(&"x".repeat(16 << 20)), 413, "16 MiB"),
        (WEB, nested, 400, "nested"),
        (WEB, "{".to_owned(), 400, "decode"),
        ("/batch", group, 400, "64"),
    ] {
        let method = if path == "/batch" { "POST" } else { "PUT" };
        let before = hundredths_used();
        let answer = host.api(method, path, &body);
        let used = hundredths_used() - before;

        let error = serde_json::from_str::<Value>(&answer.1).unwrap_or_default();
        let message = error["error"]["message"].as_str().unwrap_or_default();
        let is_plain = !message.contains(char::is_control);
        assert!(
            answer.0 == status && message.contains(cause) && is_plain,
            "expected {status} about {cause:?} from {path}, got {answer:?}"
        );
        assert!(used < 100, "refusing {cause:?} took {used}0 ms");
    }
    let long_header = host.run(
        "curl -s --unix-socket /run/fleet.sock -w '%{http_code}' \
         -H \"X-Long: $(seq -s '' 17000)\" http://fleet/fleet/v1/units || true",
    );
    assert_eq!(long_header.text(), "431");

    assert_eq!(host.run("fleetctl list-unit-files --no-legend").text(), "");
    assert_eq!(host.agent_pid(), pid);
    let peak = host
        .run(format!("grep VmHWM /proc/{pid}/status | tr -cd 0-9"))
        .text();
    assert!(
        peak.parse::<u32>().unwrap() < 64_000,
        "the agent grew to {peak} kB"
    );
}

fn listings_come_in_pages(lab: &Lab) {
    let host = host_with(lab, "token_limit=2\n");
    host.put("web@.service", SLEEPER)
        .run("fleetctl start web@1 web@2 web@3");
    let pages = |route: &str, list: &str, field: &str| {
        let (mut pages, mut path) = (Vec::new(), route.to_owned());
        loop {
            let page: Value = serde_json::from_str(&host.api("GET", &path, "").1).unwrap();
            let items = page[list].as_array().into_iter().flatten();
            pages.push(items.map(|item| item[field].clone()).collect::<Value>());
            match page["nextPageToken"].as_str() {
                Some(token) => path = format!("{route}?nextPageToken={token}"),
                None => return Value::from(pages),
            }
        }
    };

    let names = json!([["web@1.service", "web@2.service"], ["web@3.service"]]);
    assert_eq!(pages("/units", "units", "name"), names);
    assert_eq!(pages("/state", "states", "name"), names);
    assert_eq!(
        pages("/machines", "machines", "id"),
        json!([[host.machine_id()]])
    );
    assert_eq!(host.out("fleetctl list-units --no-legend | wc -l"), "3");
}
