//! Runs an operator's command as the API does: the real decisions, stored by the real batches.

use crate::catalog::Recipe;
use crate::etcd;
use crate::history::Writer;
use crate::process::ms;
use crate::world::World;
use fleet_model::api::Verb;
use fleet_planner::change::{Ask, Edit, Text};
use fleet_planner::deploy::Request as Deploy;
use fleet_protocol::batch;
use fleet_protocol::command::{self, Context};
use fleet_protocol::link::{Link, Step, Task};
use fleet_protocol::store::{Error, Range, Reply, Request, Result};
use fleet_protocol::view::View;

/// A verb for a unit, with the text that is sent along, if any.
pub fn edit(unit: &Recipe, verb: Verb, with_text: bool) -> Edit {
    let text = || Text::checked(&unit.name, &unit.text.file()).expect("the catalog is valid");
    Edit {
        name: unit.name.clone(),
        ask: Ask::Verb(verb),
        text: with_text.then(text),
    }
}

pub fn change(world: &mut World, edits: Vec<Edit>) {
    run(world, async move |link, context| {
        let ranges = command::change_ranges(&edits);
        let decide = |listing| command::change(context, &View::from(listing), &edits);
        batch::write(link, ranges, decide).await.map(drop)
    });
}

pub fn deploy(
    world: &mut World,
    request: impl FnOnce(Context) -> command::Result<Deploy> + 'static,
) {
    run(world, async move |link, context| {
        let request = request(context)?;
        let decide = |listing| command::deploy(context, &View::from(listing), &request);
        batch::write(link, command::deploy_ranges(&request), decide)
            .await
            .map(drop)
    });
}

/// A command that fails is not sent again.
fn run(world: &mut World, work: impl AsyncFnOnce(&Link, Context) -> command::Result<()> + 'static) {
    let (data, limits, since_epoch) = (world.etcd.data.clone(), world.etcd.limits, world.time());
    let task = Task::new(world.etcd.info(), move |link| async move {
        let read = |ranges: Vec<Range>| Ok(data.borrow().read(&ranges).into());
        let keys = fleet_model::KEYS;
        let _ = work(
            &link,
            Context {
                read: &read,
                limits,
                since_epoch,
                keys,
            },
        )
        .await;
    });
    step(world, task, None);
}

/// The agent that serves the command may die between any two requests.
fn step(world: &mut World, mut task: Task<'static, ()>, reply: Option<Result<Reply>>) {
    let Step::Request(request) = task.step(reply, world.clocks()) else {
        return;
    };
    let (epoch, dies) = (world.etcd.epoch, world.mishap());
    let delay = match &request {
        _ if dies => return,
        // Few looks do as well as many, and cost less.
        Request::Pause(time) => ms(*time) * 10,
        _ => world.rng.u64(1..20),
    };
    world.after(delay, move |world| {
        let reply = match world.store_is_up() && world.etcd.epoch == epoch {
            true => etcd::serve(world, Writer::Client, request),
            false => Err(Error::Unavailable(String::new())),
        };
        step(world, task, Some(reply));
    });
}
