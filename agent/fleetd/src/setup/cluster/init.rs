//! `fleetd init`.

use super::args::Init;
use super::arrive::{self, Arrival};
use super::found::{self, Contents, NewStore};
use super::machine;
use super::pending::{self, Pending};
use super::session::{Session, wait};
use crate::cluster::files::{self, Enrolled};
use crate::cluster::{Authority, etcd_unit, identity};
use crate::setup::say;
use crate::store::{Embedded, STORE_FILE};
use anyhow::{Result, bail};
use fleet_model::cluster::{API_PORT, PEER_PORT};
use std::fs::File;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

/// An agent that exits lets go of its locks one after another.
const EXIT_TIME: Duration = Duration::from_secs(2);

pub fn run(session: &Session, args: &Init) -> Result<()> {
    let enrolled = match (session.enrolled()?, Pending::load_unless_leaving()?) {
        (Some(enrolled), Some(Pending::Init)) => {
            etcd_unit::keep_replacement()?;
            arrive::open_store()?;
            arrive::restart_agent()?;
            enrolled
        }
        (Some(_), Some(_)) => bail!("`fleetd join` or `restore` was interrupted; run that again"),
        (Some(enrolled), None) => {
            let address = enrolled.address;
            if args.address.is_some_and(|it| it != address) {
                bail!(
                    "this machine is in a cluster already, as {address}; see `fleetd leave --help`"
                );
            }
            say(format_args!(
                "This machine is in a cluster already, as {address}; nothing was changed"
            ));
            return Ok(());
        }
        (None, _) => {
            machine::check_etcd("")?;
            let address = machine::address(session, args.address, machine::default_route_address)?;
            pending::discard()?;
            machine::claim_ports(address, true)?;
            let created = create(session, address, args.lifetime);
            let (enrolled, _paused) = created.inspect_err(|_| drop(pending::discard()))?;
            arrive::open_store()?;
            enrolled
        }
    };
    if Arrival::new(session, &enrolled)?.wait_for_agent()? {
        arrive::explain_hold();
    }
    // etcd has all of it, and has been seen to serve.
    files::remove(STORE_FILE)?;
    Pending::clear()?;
    let address = enrolled.address;
    say(format_args!(
        "This machine is now a cluster of one, on TCP ports {API_PORT} to {PEER_PORT} of {address}"
    ));
    if args.address.is_none() && identity::addresses().len() > 1 {
        say(
            "It has other addresses; for one of those, run `fleetd leave --force` and `fleetd init --address IP`",
        );
    }
    say("`fleetctl token` prints the line that joins the next machine");
    Ok(())
}

/// The store keeps its cluster id and the machine's receipt, so the agent just goes on.
fn create(session: &Session, address: IpAddr, lifetime: u64) -> Result<(Enrolled, File)> {
    Pending::Init.save()?;
    let (authority, seal) = Authority::create(lifetime)?;
    let enrolled = found::identify(session, (&authority, &seal), address, 0)?;
    etcd_unit::begin_replacement()?;
    let store = NewStore::start(session, &authority, address)?;
    let paused = found::pause_agent()?;
    let contents = Contents::of(&wait(EXIT_TIME, || {
        Ok(Embedded::open(Path::new(STORE_FILE))?)
    })?)?;
    store.commit(&authority, &enrolled, contents)?;
    etcd_unit::keep_replacement()?;
    Ok((enrolled, paused))
}
