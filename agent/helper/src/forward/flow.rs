//! One direction of a connection.

use super::end::End;
use super::pipes::{Pipe, Pipes};
use std::mem;

/// In bytes. Below this, a copy is cheaper than a pipe.
const BUFFER: usize = 32 << 10;
/// Of at most a pipe's worth each. Then the other connections get their turn.
const READS_PER_TURN: usize = 4;

/// What all flows share, so that an idle one owns nothing.
pub struct Buffers {
    bytes: Box<[u8]>,
    pipes: Pipes,
}

impl Buffers {
    pub fn new(pipes: usize) -> Self {
        Self {
            bytes: vec![0; BUFFER].into(),
            pipes: Pipes::new(pipes),
        }
    }
}

/// Nothing is read while anything is held, so a slow reader costs one buffer or one pipe.
#[derive(Default)]
pub struct Flow {
    held: Held,
    /// The last read was large, so the next is likely to be.
    bulk: bool,
}

#[derive(Default)]
enum Held {
    #[default]
    Nothing,
    Bytes(Vec<u8>),
    Pipe(Pipe, usize),
}

impl Flow {
    pub fn beginning_with(bytes: Vec<u8>) -> Self {
        Self {
            held: Held::Bytes(bytes),
            bulk: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self.held, Held::Nothing)
    }

    /// Returns whether it stopped with work left, for which no event will come.
    pub fn pump(&mut self, from: &mut End, to: &mut End, buffers: &mut Buffers) -> bool {
        self.flush(to, &mut buffers.pipes);
        let mut reads = 0;
        while self.is_empty() && from.may_have_input() && !to.has_failed() {
            if reads == READS_PER_TURN {
                return true;
            }
            reads += 1;
            match self.bulk.then(|| buffers.pipes.take()).flatten() {
                Some(pipe) => self.splice(from, to, pipe, &mut buffers.pipes),
                None => self.copy(from, to, &mut buffers.bytes),
            }
        }
        false
    }

    fn copy(&mut self, from: &mut End, to: &mut End, buffer: &mut [u8]) {
        let count = from.read(buffer);
        self.bulk = count == buffer.len();
        let written = to.write(&buffer[..count], from.is_exhausted());
        if written < count {
            self.held = Held::Bytes(buffer[written..count].to_vec());
        }
    }

    fn splice(&mut self, from: &mut End, to: &mut End, pipe: Pipe, pipes: &mut Pipes) {
        let count = from.read_into(&pipe);
        // A pause in the stream does not say what kind of read comes next.
        self.bulk = count.is_some_and(|count| count == 0 || count >= BUFFER);
        self.held = Held::Pipe(pipe, count.unwrap_or(0));
        self.flush(to, pipes);
    }

    fn flush(&mut self, to: &mut End, pipes: &mut Pipes) {
        match mem::take(&mut self.held) {
            Held::Nothing => {}
            Held::Bytes(mut bytes) => {
                let written = to.write(&bytes, false);
                if written < bytes.len() {
                    bytes.drain(..written);
                    self.held = Held::Bytes(bytes);
                }
            }
            Held::Pipe(pipe, length) => match length - to.write_from(&pipe, length) {
                0 => pipes.give_back(pipe),
                left => self.held = Held::Pipe(pipe, left),
            },
        }
    }
}
