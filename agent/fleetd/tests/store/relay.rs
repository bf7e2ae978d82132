//! A TCP relay in front of a member, which puts a fault at an exact point of an exchange.

use crate::server::{Member, free_address};
use crate::until;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

pub struct Relay {
    pub url: String,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    refusing: AtomicBool,
    /// Counts the bytes from the member.
    passed: AtomicUsize,
    /// Bytes from the member past this count are held back.
    limit: AtomicUsize,
    holding: AtomicBool,
}

impl Relay {
    pub fn to(member: &Member) -> Self {
        let listener = TcpListener::bind((free_address().ip(), 0)).unwrap();
        let relay = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            state: Arc::default(),
        };
        relay.open();
        let (state, address) = (relay.state.clone(), member.address);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if !state.refusing.load(SeqCst)
                    && let Ok(server) = TcpStream::connect(address)
                {
                    join(client, server, state.clone());
                }
            }
        });
        relay
    }

    /// Hangs up on new connections, which keeps a store on its other endpoints.
    pub fn closed(self) -> Self {
        self.state.refusing.store(true, SeqCst);
        self
    }

    pub fn open(&self) {
        self.state.refusing.store(false, SeqCst);
        self.state.limit.store(usize::MAX, SeqCst);
    }

    /// Requests still arrive, but answers stall after this many more bytes.
    pub fn hold_answers_after(&self, bytes: usize) {
        self.state.limit.store(self.passed() + bytes, SeqCst);
    }

    pub fn wait_until_holding(&self) {
        until("an answer is held", || self.state.holding.load(SeqCst));
    }

    pub fn passed(&self) -> usize {
        self.state.passed.load(SeqCst)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.open();
    }
}

fn join(mut client: TcpStream, mut server: TcpStream, state: Arc<State>) {
    let [mut from, mut to] = [&client, &server].map(|stream| {
        stream.set_nodelay(true).unwrap();
        stream.try_clone().unwrap()
    });
    thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    });
    thread::spawn(move || {
        let mut buffer = vec![0; 16 << 10];
        while let Ok(size @ 1..) = server.read(&mut buffer) {
            until("the relay opens", || {
                let held = state.passed.load(SeqCst) + size > state.limit.load(SeqCst);
                state.holding.fetch_or(held, SeqCst);
                !held
            });
            state.passed.fetch_add(size, SeqCst);
            if client.write_all(&buffer[..size]).is_err() {
                break;
            }
        }
        let _ = client.shutdown(Shutdown::Both);
    });
}
