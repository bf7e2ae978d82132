//! A state machine that lives as long as its agent: `step(input, now) -> effects`.
//!
//! It is a [`Task`] that can also wait for messages, and ask for actions other than the store's.

use crate::link::{Link, Now, Step, StoreInfo, Task};
use crate::store::{self, Reply, Request};
use fleet_planner::Time;
use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::rc::Rc;

/// Takes messages of type `M`, and asks for actions of type `A`.
pub struct Process<M, A> {
    task: Task<'static, ()>,
    queues: Rc<Queues<M, A>>,
}

/// What the last step's [`Next`] asked for.
pub enum Input<M> {
    Start,
    Reply(store::Result<Reply>),
    Outcome(store::Result<()>),
    /// Empty if the time has come and no message has.
    Messages(Vec<M>),
}

pub struct Effects<A> {
    /// To be carried out in this order, before `next`.
    pub actions: Vec<A>,
    pub next: Next,
}

pub enum Next {
    /// Send this to the store, and step with its [`Input::Reply`].
    Request(Request),
    /// Step with the [`Input::Outcome`] of the last action.
    Outcome,
    /// Step with all [`Input::Messages`] that have come, as soon as there is one or at this time.
    Messages(Option<Time>),
    End,
}

struct Queues<M, A> {
    messages: Cell<Vec<M>>,
    actions: RefCell<Vec<A>>,
    next: Cell<Option<Next>>,
}

impl<M: 'static, A: 'static> Process<M, A> {
    pub(crate) fn new<F: Future<Output = ()> + 'static>(
        store: StoreInfo,
        run: impl FnOnce(Port<M, A>) -> F,
    ) -> Self {
        let queues = Rc::new(Queues {
            messages: Cell::default(),
            actions: RefCell::default(),
            next: Cell::default(),
        });
        let task = Task::new(store, |link| {
            let queues = queues.clone();
            run(Port { link, queues })
        });
        Self { task, queues }
    }

    pub fn step(&mut self, input: Input<M>, now: Now) -> Effects<A> {
        let reply = match input {
            Input::Start => None,
            Input::Reply(reply) => Some(reply),
            Input::Outcome(outcome) => Some(outcome.map(|()| Reply::Done)),
            Input::Messages(messages) => {
                self.queues.messages.set(messages);
                Some(Ok(Reply::Done))
            }
        };
        let next = match self.task.step(reply, now) {
            Step::Request(request) => Next::Request(request),
            Step::Suspended => self.queues.next.take().unwrap_or(Next::Outcome),
            Step::Done(()) => Next::End,
        };
        let actions = self.queues.actions.take();
        Effects { actions, next }
    }
}

/// A process's way to the store, and to the rest of its agent.
pub(crate) struct Port<M, A> {
    link: Link,
    queues: Rc<Queues<M, A>>,
}

impl<M, A> Port<M, A> {
    pub fn time(&self) -> Time {
        self.link.now().time
    }

    pub fn act(&self, action: A) {
        self.queues.actions.borrow_mut().push(action);
    }

    /// For an action that can fail.
    pub async fn attempt(&self, action: A) -> store::Result<()> {
        self.act(action);
        self.link.reply().await.map(drop)
    }

    pub async fn messages(&self, until: Option<Time>) -> Vec<M> {
        self.queues.next.set(Some(Next::Messages(until)));
        let _ = self.link.reply().await;
        self.queues.messages.take()
    }
}

impl<M, A> Deref for Port<M, A> {
    type Target = Link;

    fn deref(&self) -> &Link {
        &self.link
    }
}
