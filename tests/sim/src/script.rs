//! A history that is written out, so that it keeps its meaning when the random ones change.

use crate::catalog::{FAMILIES, Recipe, name};
use crate::command::{self, edit};
use crate::faults::{self, Fault};
use crate::history::History;
use crate::world::{M, Ms, World};
use crate::{deploy, health, maintain};
use fastrand::Rng;
use fleet_model::api::Verb;

/// Times are milliseconds, and units are `("db", 0)`: a name of the catalog, and an edition.
/// Holds are accepted by themselves, as in any run.
pub struct Script(World);

impl Script {
    /// `seed` decides only how long each small step takes.
    pub fn new(seed: u64, machines: usize) -> Self {
        Self(World::new(Rng::with_seed(seed), machines, 128))
    }

    /// Sends the verb with the edition's text.
    pub fn command(self, at: Ms, verb: Verb, unit: (&str, usize)) -> Self {
        let edit = edit(recipe(unit), verb, verb != Verb::Destroy);
        self.at(at, move |world| command::change(world, vec![edit]))
    }

    /// Applies that edition of the unit's whole family.
    pub fn apply(self, at: Ms, unit: (&str, usize)) -> Self {
        let (wanted, edition) = (recipe(unit), unit.1);
        let family = FAMILIES
            .iter()
            .find(|family| family.iter().flatten().any(|it| it == wanted));
        self.at(at, move |world| {
            deploy::apply(world, family.expect("it has the recipe"), edition)
        })
    }

    /// `restart --rolling`, of a template such as `"site@"`.
    pub fn restart(self, at: Ms, template: &'static str) -> Self {
        self.at(at, move |world| deploy::restart(world, name(template)))
    }

    pub fn promote(self, at: Ms, template: &'static str) -> Self {
        self.at(at, move |world| deploy::promote(world, name(template)))
    }

    pub fn drain(self, at: Ms, m: M, drained: bool) -> Self {
        self.at(at, move |world| maintain::drain(world, m, drained))
    }

    pub fn zone(self, at: Ms, m: M, zone: &'static str) -> Self {
        self.at(at, move |world| maintain::set_zone(world, m, zone))
    }

    pub fn fault(self, at: Ms, fault: Fault, m: M, span: Ms) -> Self {
        self.at(at, move |world| faults::strike(world, fault, m, span))
    }

    /// No agent can read the record at this key for `span`.
    pub fn garble(self, at: Ms, key: &'static str, span: Ms) -> Self {
        self.at(at, move |world| faults::garble(world, key, span))
    }

    pub fn health(self, at: Ms) -> Self {
        self.at(at, health::ask)
    }

    pub fn run(self) -> History {
        self.0.run()
    }

    fn at(mut self, at: Ms, action: impl FnOnce(&mut World) + 'static) -> Self {
        self.0.after(at, action);
        self
    }
}

fn recipe((stem, edition): (&str, usize)) -> &'static Recipe {
    let name = name(stem);
    let mut all = FAMILIES.iter().flatten();
    &all.find(|editions| editions[0].name == name)
        .expect("it is in the catalog")[edition]
}
