//! A forwarder with its socket and its routes file.

use crate::peers::{self, Server};
use crate::process::{PROGRAM, Unit};
use fleet_helper::routes::{Backend, Routes};
use std::fs;
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};

pub fn routes(servers: &[&Server]) -> Routes {
    let backend = |server: &&Server| Backend {
        address: server.address,
        name: "web@1.service".to_owned(),
    };
    Routes {
        target: "web@.service".to_owned(),
        wait_ms: 60_000,
        linger_ms: 60_000,
        proxy_protocol: false,
        backends: servers.iter().map(backend).collect(),
    }
}

pub struct Forwarder {
    pub unit: Unit,
    /// Stays open here, as it does in systemd.
    pub front: Server,
}

impl Forwarder {
    pub fn to(servers: &[&Server]) -> Self {
        Self::with(&routes(servers))
    }

    pub fn with(routes: &Routes) -> Self {
        let mut forwarder = Self::on(Server::new());
        forwarder.write(&routes.encode());
        forwarder.start("", None);
        forwarder.unit.status();
        forwarder
    }

    pub fn on(front: Server) -> Self {
        Self {
            unit: Unit::new(),
            front,
        }
    }

    /// A shell moves the sockets to where systemd puts them, after it has run `prelude`.
    pub fn start(&mut self, prelude: &str, second: Option<OwnedFd>) {
        let count = 1 + usize::from(second.is_some());
        let script = format!(
            "exec 3<&0 4>&1 </dev/null >/dev/null; {prelude}\n\
             LISTEN_PID=$$ LISTEN_FDS={count} exec \"$0\" forward run/routes"
        );
        let mut command = Command::new("sh");
        command.args(["-c", &script, PROGRAM]);
        command.stdin(OwnedFd::from(self.front.socket.try_clone().unwrap()));
        self.unit
            .start(command.stdout(second.map_or(Stdio::null(), Stdio::from)));
    }

    pub fn write(&self, bytes: &[u8]) {
        fs::create_dir_all(self.unit.path("run")).unwrap();
        fs::write(self.unit.path("run/draft"), bytes).unwrap();
        fs::rename(self.unit.path("run/draft"), self.unit.path("run/routes")).unwrap();
    }

    /// Returns the status that shows them to be in use.
    pub fn reroute(&self, routes: &Routes) -> String {
        self.write(&routes.encode());
        self.unit.status()
    }

    pub fn connect(&self) -> TcpStream {
        peers::connect(self.front.address)
    }

    /// A new connection, which must reach that server: the client's end, and the server's.
    pub fn reach(&self, server: &Server) -> (TcpStream, TcpStream) {
        let (client, served) = (self.connect(), server.accept());
        peers::talk(&client, &served);
        (client, served)
    }
}
