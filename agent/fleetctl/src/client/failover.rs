//! Chooses among several agents. They are tried with a read, so that no write is ever sent to find
//! out, and then one is used until it fails.

use super::error::Error;
use super::http::Result;
use super::target::Target;
use crate::out;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

/// How long an agent has to itself before the next is tried too, and so what a silent one costs.
const HEAD_START: Duration = Duration::from_millis(250);

pub struct Failover {
    /// At least one.
    targets: Vec<Target>,
    timeout: Option<Duration>,
    choice: Mutex<Choice>,
}

#[derive(Clone, Copy)]
enum Choice {
    None,
    Works(usize),
    Failed(usize),
}

impl Failover {
    pub fn new(targets: Vec<Target>, timeout: Option<Duration>) -> Self {
        let choice = Mutex::new(Choice::None);
        Self {
            targets,
            timeout,
            choice,
        }
    }

    pub fn has_choice(&self) -> bool {
        self.targets.len() > 1
    }

    pub fn latest(&self) -> &Target {
        match *self.choice() {
            Choice::None => &self.targets[0],
            Choice::Works(index) | Choice::Failed(index) => &self.targets[index],
        }
    }

    /// The agent for the next request. If this fails, that request has not been sent.
    pub fn pick(&self) -> Result<&Target> {
        let mut choice = self.choice();
        let index = match *choice {
            _ if !self.has_choice() => 0,
            Choice::Works(index) => index,
            Choice::None => self.race(0)?,
            Choice::Failed(index) => self.race(index + 1)?,
        };
        *choice = Choice::Works(index);
        Ok(&self.targets[index])
    }

    /// Takes note of a request's error, and gives it back.
    pub fn failed(&self, target: &Target, error: Error) -> Error {
        let mut choice = self.choice();
        if let Choice::Works(index) = *choice
            && error.blames_machine()
            && self.targets[index].endpoint == target.endpoint
        {
            *choice = Choice::Failed(index);
        }
        error
    }

    /// The first to answer, of all the agents from `first` on. The slower tries are left behind.
    fn race(&self, first: usize) -> Result<usize> {
        let (count, (sender, answers)) = (self.targets.len(), mpsc::channel());
        let mut untried = (first..first + count).map(|it| it % count);
        let mut errors = Vec::new();
        while errors.len() < count {
            if let Some(index) = untried.next() {
                let (target, sender) = (self.targets[index].clone(), sender.clone());
                let timeout = self.timeout;
                std::thread::spawn(move || drop(sender.send((index, probe(&target, timeout)))));
            }
            match answers.recv_timeout(HEAD_START) {
                Ok((index, Ok(()))) => return Ok(index),
                // It is about the credential, so every machine would say the same.
                Ok((_, Err(error @ Error::Refused { code: 403, .. }))) => return Err(error),
                Ok((index, Err(error))) => {
                    out::debug(&error);
                    errors.push((index, error));
                }
                Err(_) => {}
            }
        }
        errors.sort_by_key(|(index, _)| *index);
        Err(self.none_answers(errors))
    }

    fn none_answers(&self, errors: Vec<(usize, Error)>) -> Error {
        // By cause, since that is mostly the same for all.
        let mut causes: Vec<(String, Vec<String>)> = Vec::new();
        for (index, error) in errors {
            let endpoint = self.targets[index].endpoint.to_string();
            let (text, lead) = (
                error.to_string(),
                format!("cannot reach the agent at {endpoint}: "),
            );
            let cause = text.strip_prefix(&lead).unwrap_or(&text);
            match causes.iter_mut().find(|(known, _)| known == cause) {
                Some((_, endpoints)) => endpoints.push(endpoint),
                None => causes.push((cause.to_owned(), vec![endpoint])),
            }
        }
        let each = (causes.iter()).map(|(cause, at)| format!("At {}: {cause}", at.join(", ")));
        Error::Unreachable(format!(
            "no endpoint can be used. {}",
            Vec::from_iter(each).join(". ")
        ))
    }

    fn choice(&self) -> MutexGuard<'_, Choice> {
        self.choice.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Reads its answer to the end, which keeps the connection for the next request.
fn probe(target: &Target, timeout: Option<Duration>) -> Result<()> {
    let mut body = target.send("/discovery", None, timeout)?.into_body();
    body.read_to_vec()
        .map(drop)
        .map_err(|error| target.error(error))
}
