//! The dashboard of a throw-away cluster with the example shop: `tests/run --dashboard`.

use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::process::ExitCode;

use fleet_lab::{Lab, Suite};

fn main() -> ExitCode {
    let args = Vec::from_iter(std::env::args().skip(1));
    let port = match args.as_slice() {
        [] => Some(0),
        [port] => port.parse().ok(),
        _ => None,
    };
    let Some(port) = port else {
        eprintln!("usage: tests/run --dashboard [PORT]");
        return ExitCode::from(2);
    };
    let listener = match TcpListener::bind((Ipv4Addr::LOCALHOST, port)) {
        Ok(listener) => listener,
        Err(error) => {
            eprintln!("cannot serve on 127.0.0.1:{port}: {error}; give another port, or none");
            return ExitCode::FAILURE;
        }
    };

    eprintln!("Booting three machines, and deploying the shop");
    let lab = Lab::new(Suite::from_env());
    let hosts = lab.example_cluster();
    let _visitor = hosts[0].spawn("while sleep 1; do curl -s -o /dev/null localhost:8080; done");
    let dashboard = lab.dashboard(&hosts[0], "you --role admin");

    let inside = dashboard.url.split('/').nth(2).expect("an address");
    let outside = listener.local_addr().expect("an address").to_string();
    eprintln!("Open this address in a browser. Ctrl-C removes the cluster.");
    println!("{}", dashboard.url.replace(inside, &outside));
    // The lab has no route out, so each connection is carried into its network.
    for browser in listener.incoming().flatten() {
        let server = lab.on_switch(|| TcpStream::connect(inside));
        if let Err(error) = server.and_then(|server| join(browser, server)) {
            eprintln!("cannot reach the dashboard: {error}");
        }
    }
    ExitCode::SUCCESS
}

fn join(one: TcpStream, other: TcpStream) -> io::Result<()> {
    for (mut from, mut to) in [(one.try_clone()?, other.try_clone()?), (other, one)] {
        std::thread::spawn(move || {
            // Either side may hang up at any time.
            let _ = io::copy(&mut from, &mut to);
            let _ = to.shutdown(Shutdown::Both);
        });
    }
    Ok(())
}
