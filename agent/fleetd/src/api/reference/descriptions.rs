//! What each route does, takes and gives. The comments on the types say the rest.
//!
//! A type that a route names needs `#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]`.
//! After a change, run `docs/generate`, and show a new route at work in `tests/openapi.rs`.

use super::bodies::{MetadataPatch, PutUnit};
use super::operation::{Group, Operation, json, lines, raw, route};
use crate::api::targets::TargetGroup;
use fleet_model::artifact::{Offer, OfferAnswer, Sha256};
use fleet_model::secret::api as secret;
use fleet_model::{MachineId, UnitName};
use fleet_model::{access, api, backup, cluster, deploy, logs, moves, overview, reboot, release};
use fleet_model::{run, serving, trigger, usage, why};

const NO_UNIT: &str = "There is no such unit.";
const NO_MACHINE: &str = "The cluster does not know the machine.";
const UNSUITED: &str = "It does not suit a unit as it is, or needs a feature that a machine lacks.";
const OR_STALE: &str =
    "Without the store, it is for this machine alone, and `X-Fleet-Stale` says why.";
const NOT_OWN: &str = "`fleetd init` has not made the cluster.";

pub fn groups() -> Vec<Group> {
    vec![
        units(),
        jobs(),
        deployments(),
        artifacts(),
        observing(),
        machines(),
        maintenance(),
        secrets(),
        credentials(),
        backups(),
        targets(),
        agent(),
    ]
}

impl Operation {
    fn paged(self) -> Self {
        self.query::<String>("nextPageToken", "That of the page before.")
            .query::<bool>("all", "The whole list, as it stood at one moment.")
    }

    /// One machine's agent answers it, wherever it is asked.
    fn asks_a_machine(self) -> Self {
        self.fails(404, "The machine is absent.")
            .fails(502, "The machine cannot read what was asked, or is busy.")
            .fails(504, "The machine is silent for 12 s, beyond any `waitMs`.")
    }

    fn deploys(self) -> Self {
        self.gives(json::<deploy::Deployed>())
            .fails(404, "What it names does not exist.")
            .fails(409, UNSUITED)
    }

    fn may_keep_one_up(self) -> Self {
        let meaning = "Spares the instances that a lower count destroys, while a rollout needs them to keep one up.";
        self.query::<bool>("keepOneUp", meaning)
    }
}

#[rustfmt::skip]
fn units() -> Group {
    let operations = vec![
        route("GET /units", "Lists the units, by name.")
            .paged()
            .gives(json::<api::UnitPage>()),
        route("GET /units/{name}", "Reads one unit.")
            .name::<UnitName>("The unit.")
            .gives(json::<api::Unit>())
            .fails(404, NO_UNIT),
        route("PUT /units/{name}", "Creates or replaces a unit, or sets its desired state.")
            .details("Sending what already holds writes nothing and restarts nothing. `loaded` and then \
                `launched` is a restart, however quickly the second follows. A new text needs the \
                role `deploy`.")
            .name::<UnitName>("The unit.")
            .takes(json::<PutUnit>())
            .answers(201, None, "The unit is new, or has another text.")
            .answers(204, None, "It has the same text, and the desired state is set.")
            .fails(409, "A new unit has neither options nor a template, or nothing is asked of one that exists.")
            .fails(415, "`Content-Type` is not `application/json`."),
        route("DELETE /units/{name}", "Destroys a unit. Its machine then stops it.")
            .name::<UnitName>("The unit.")
            .gives_nothing()
            .fails(404, NO_UNIT),
        route("POST /lookup", "Reads several units.")
            .takes(json::<api::Lookup>())
            .gives(json::<api::Found>()),
        route("POST /batch", "Changes many units, all or none.")
            .takes(json::<api::Batch>())
            .gives(json::<api::Accepted>())
            .fails(409, UNSUITED),
        route("POST /wait", "Follows changes until they have taken effect.")
            .details("A receipt serves as a goal. The stream also ends if the agent stops or loses the store.")
            .takes(json::<api::Wait>())
            .gives(lines::<api::Update>()),
        route("GET /state", "Lists systemd's state of each unit on each machine.")
            .query::<UnitName>("unitName", "Only this unit.")
            .query::<MachineId>("machineID", "Only this machine.")
            .paged()
            .answers(200, json::<api::StatePage>(), OR_STALE),
        route("GET /state/{name}", "Reads systemd's state of one unit.")
            .name::<UnitName>("The unit. Of a global one, it is the first machine's state.")
            .answers(200, json::<api::UnitState>(), OR_STALE)
            .fails(404, "No machine that is present has it."),
        route("GET /endpoints/{name}", "Lists where the ready copies of a unit serve.")
            .name::<UnitName>("A unit or a template.")
            .query::<String>("port", "The name of a port, in place of the default.")
            .gives(json::<serving::Endpoints>())
            .fails(404, "There is no such unit, or it has no such port."),
    ];
    Group { name: "Units", about: "", operations }
}

#[rustfmt::skip]
fn jobs() -> Group {
    let operations = vec![
        route("POST /trigger", "Runs a job now.")
            .details("Each request may start a run, so do not repeat one whose outcome is unknown. With \
                one machine, that machine's error is the answer itself.")
            .takes(json::<trigger::Request>())
            .gives(json::<trigger::Triggered>())
            .fails(409, "The job is not ready to run there.")
            .asks_a_machine()
            .fails(404, "There is no such unit, or the machine is absent."),
        route("POST /trigger-news", "Follows a run that `/trigger` began.")
            .details("Pause after an empty answer. A machine watches up to 64 runs at once.")
            .takes(json::<trigger::Follow>())
            .gives(json::<trigger::News>())
            .asks_a_machine(),
        route("POST /output", "Reads the output of a one-off command.")
            .details("It serves `fleetctl run`, which starts and destroys its unit with `/batch`. While 32 \
                such requests wait on a machine, further ones are answered without waiting, so pause \
                after an empty answer.")
            .takes(json::<run::Request>())
            .gives(json::<run::Output>())
            .asks_a_machine(),
    ];
    Group { name: "Jobs", about: "", operations }
}

#[rustfmt::skip]
fn deployments() -> Group {
    let operations = vec![
        route("POST /apply", "Makes the cluster match a directory's units.")
            .details("It is a 409 unless the cluster has the archives of `Artifact=` safely: see `/offer-artifacts`.")
            .may_keep_one_up()
            .takes(json::<deploy::Apply>())
            .deploys(),
        route("POST /scale", "Sets the number of a template's instances.")
            .may_keep_one_up()
            .takes(json::<deploy::Scale>())
            .deploys(),
        route("POST /rollback", "Gives a unit an earlier version.")
            .takes(json::<deploy::Rollback>())
            .deploys(),
        route("POST /promote", "Lets a rollout go on past its canaries.")
            .takes(json::<deploy::Named>())
            .deploys(),
        route("POST /rolling-restart", "Restarts a unit's copies one after another.")
            .takes(json::<deploy::Named>())
            .deploys(),
        route("GET /rollouts/{name}", "Gives the progress of the latest rollout of that name.")
            .name::<String>("A directory, or a unit that no directory owns.")
            .query::<u64>("after", "The last answer's `revision`. It waits up to 10 s for a change.")
            .gives(json::<deploy::RolloutState>())
            .fails(404, "It has had no rollout.")
            .fails(507, "The store is full while it waits."),
        route("GET /history/{name}", "Lists a unit's versions.")
            .name::<UnitName>("A unit or a template.")
            .query::<bool>("diff", "Adds the `texts` that differ, and needs the role `operate`.")
            .gives(json::<deploy::History>())
            .fails(404, NO_UNIT),
        route("GET /releases/{name}", "Lists a directory's releases.")
            .name::<String>("The directory's name.")
            .gives(json::<release::Listing>())
            .fails(404, "It has none."),
        route("POST /rollback-release", "Takes a directory back to an earlier release.")
            .details("To create or destroy a unit other than an instance, it needs the role `deploy`.")
            .may_keep_one_up()
            .takes(json::<release::Rollback>())
            .deploys(),
        route("POST /goals", "Says what there is to wait for in a release, or in units.")
            .takes(json::<release::Subject>())
            .gives(json::<release::Goals>())
            .fails(404, "What it names does not exist."),
        route("POST /release-verdict", "Stores a release's verdict, if that is final.")
            .takes(json::<release::Conclude>())
            .gives_nothing()
            .fails(404, "There is no such release."),
    ];
    let about = "With `\"dryRun\": true` nothing is written. Otherwise follow the answer's `rollout` \
        with `/rollouts/{name}`, and then its `receipts` with `/wait`.";
    Group { name: "Deployments", about, operations }
}

#[rustfmt::skip]
fn artifacts() -> Group {
    let operations = vec![
        route("POST /offer-artifacts", "Says which archives the cluster lacks.")
            .details("It gets a second copy made of each that the agent has, and sends empty lines \
                meanwhile. An offer has up to 10,000.")
            .takes(json::<Offer>())
            .gives(lines::<OfferAnswer>()),
        route("PUT /artifacts/{name}", "Sends an archive.")
            .name::<Sha256>("The archive's hash. A body with another is a 400.")
            .takes(raw("application/octet-stream"))
            .gives_nothing()
            .fails(411, "It has no `Content-Length`.")
            .fails(500, "The machine cannot keep it."),
        route("GET /artifacts/{name}", "Fetches an archive.")
            .name::<Sha256>("The archive's hash.")
            .gives(raw("application/octet-stream"))
            .fails(404, "The cluster lacks it."),
    ];
    let about = "Before an `/apply`, offer its archives, send those that are missing, and offer again.";
    Group { name: "Artifacts", about, operations }
}

#[rustfmt::skip]
fn observing() -> Group {
    let operations = vec![
        route("GET /overview", "Lists every machine and every copy.")
            .query::<Vec<String>>("unit", "Only the units that match one of these globs. Repeat it for each, up to 256 times.")
            .query::<Vec<MachineId>>("machine", "Only the copies on one of these machines. Repeat it for each.")
            .query::<Vec<String>>("owner", "Only the units of one of these directories. Repeat it for each.")
            .query::<bool>("failed", "Only the units that need attention.")
            .query::<bool>("units", "With `false`, no units.")
            .query::<u64>("after", "The last answer's `revision`. It waits for a change.")
            .query::<u64>("waitMs", "How long `after` waits: 30,000, or less.")
            .gives(json::<overview::Overview>()),
        route("GET /health", "Sums the cluster up, and lists what needs attention.")
            .details("It waits up to 8 s while its only problems are copies that are starting or stopping, \
                and up to 2 s for an engine.")
            .query::<bool>("wait", "With `false`, it answers at once.")
            .answers(200, json::<why::Health>(), "Also if it is not healthy."),
        route("GET /explain/{name}", "Says where a unit is and why.")
            .name::<UnitName>("A unit or a template.")
            .gives(json::<why::Explanation>())
            .fails(404, NO_UNIT),
        route("GET /reasons", "Says why units are not where they should be, and lists the holds.")
            .answers(200, json::<api::Reasons>(), OR_STALE),
        route("GET /events", "Lists recent events, oldest first, or follows them.")
            .details("A stream ends if the agent stops or loses the store; ask again with the last id. An \
                agent serves 64 streams.")
            .query::<u64>("after", "Leaves out the event with this id, and earlier ones.")
            .query::<bool>("follow", "The answer is a stream.")
            .gives(json::<why::Events>())
            .gives(lines::<why::Event>()),
        route("POST /logs", "Reads units' journals on one machine.")
            .details("It gives 1 to 10,000 `lines` of up to 1,000 units, in up to 768 KiB and 9 s, and \
                `waitMs` is at most 30,000. A message is cut at 8,192 characters, and an entry over \
                1 MiB is left out. A machine works on 32 such requests at once.")
            .takes(json::<logs::Request>())
            .gives(json::<logs::Logs>())
            .asks_a_machine(),
        route("POST /search-logs", "Searches units' journals on one machine, by time, pattern and priority.")
            .details("It has the limits of `POST /logs`, and `grep` has at most 1,024 bytes. A `grep` that is no regular expression gets a 400.")
            .takes(json::<logs::Search>())
            .gives(json::<logs::Page>())
            .fails(409, "The machine has an earlier release, which cannot apply `grep` or `priority`.")
            .asks_a_machine(),
        route("GET /usage/{name}", "Asks a machine's systemd for CPU time, memory and tasks.")
            .name::<MachineId>("The machine.")
            .gives(json::<usage::Sample>())
            .asks_a_machine(),
        route("GET /timers/{name}", "Asks a machine's systemd for its timers' runs.")
            .name::<MachineId>("The machine.")
            .gives(json::<usage::Timers>())
            .asks_a_machine(),
    ];
    Group { name: "Seeing what happens", about: "", operations }
}

#[rustfmt::skip]
fn machines() -> Group {
    let operations = vec![
        route("GET /machines", "Lists the machines that are present, by id.")
            .paged()
            .answers(200, json::<api::MachinePage>(), OR_STALE),
        route("PATCH /machines", "Overrides machines' metadata.")
            .details("All operations take effect or none does. A machine need not be present, and its \
                overrides last until it is forgotten.")
            .takes(json::<Vec<MetadataPatch>>())
            .gives_nothing(),
        route("GET /cluster", "Lists the machines that `fleetd init` and `join` have enrolled, absent ones too.")
            .gives(json::<cluster::Roster>()),
        route("POST /accept-store", "Ends the holds of machines.")
            .takes(json::<api::Machines>())
            .gives_nothing()
            .fails(409, "A machine is not on hold."),
        route("POST /forget-machines", "Deletes all that the store keeps for absent machines.")
            .takes(json::<api::Machines>())
            .gives_nothing()
            .fails(404, NO_MACHINE)
            .fails(409, "A machine is present, or etcd cannot do without it."),
    ];
    Group { name: "Machines", about: "", operations }
}

#[rustfmt::skip]
fn maintenance() -> Group {
    const REFUSED: &str = "Another reboot is under way, or a machine lacks the feature, is on hold or is one that etcd needs.";
    let operations = vec![
        route("GET /drain", "Lists the drained machines.")
            .gives(json::<api::Machines>()),
        route("POST /drain", "Begins the drain of machines.")
            .takes(json::<api::Machines>())
            .answers(200, json::<moves::Follow>(), "The body for `POST /moves`.")
            .fails(404, NO_MACHINE),
        route("POST /preview-drain", "Says what a drain would move, and what it would not.")
            .takes(json::<api::Machines>())
            .gives(json::<moves::Forecast>())
            .fails(404, NO_MACHINE),
        route("POST /undrain", "Ends the drain of machines.")
            .takes(json::<api::Machines>())
            .gives_nothing()
            .fails(404, NO_MACHINE),
        route("GET /rebalance", "Gives the moves that would even the load, up to 2,000.")
            .gives(json::<moves::Rebalancing>()),
        route("POST /rebalance", "Begins the moves that even the load.")
            .details("To follow them, send the `transfers` to `POST /moves` as its `units`.")
            .gives(json::<moves::Rebalancing>()),
        route("POST /moves", "Follows a drain or the rebalance.")
            .details("If the stream breaks, send the request again.")
            .takes(json::<moves::Follow>())
            .gives(lines::<moves::News>()),
        route("POST /preview-metadata", "Says what a change of metadata would move.")
            .takes(json::<moves::SetMetadata>())
            .gives(json::<moves::Forecast>())
            .fails(404, NO_MACHINE),
        route("POST /set-metadata", "Changes a machine's metadata, and says what moves.")
            .takes(json::<moves::SetMetadata>())
            .gives(json::<moves::Forecast>())
            .fails(404, NO_MACHINE),
        route("GET /reboot", "Reads the latest rolling reboot. Poll it to follow one.")
            .gives(json::<reboot::Latest>()),
        route("POST /reboot", "Begins a rolling reboot.")
            .details("It joins one that is under way if that has all of these machines and the same \
                `before`. Each request may begin a reboot, so do not repeat one whose outcome is unknown.")
            .takes(json::<reboot::Request>())
            .gives(json::<reboot::Latest>())
            .fails(404, NO_MACHINE)
            .fails(409, REFUSED),
        route("POST /preview-reboot", "Says what a rolling reboot would take down.")
            .takes(json::<reboot::Request>())
            .gives(json::<reboot::Preview>())
            .fails(404, NO_MACHINE)
            .fails(409, REFUSED),
        route("POST /cancel-reboot", "Ends the rolling reboot.")
            .gives(json::<reboot::Latest>()),
    ];
    Group { name: "Maintenance", about: "", operations }
}

#[rustfmt::skip]
fn secrets() -> Group {
    const NO_KEY: &str = "A machine lacks the feature, or this one cannot get the cluster's key.";
    let operations = vec![
        route("GET /secrets", "Lists the secrets and the recovery keys.")
            .gives(json::<secret::Secrets>()),
        route("POST /secrets", "Sets a secret, and rolls its units out.")
            .details("After an error, send it again.")
            .takes(json::<secret::SetSecret>())
            .gives(json::<secret::SecretSet>())
            .fails(409, NO_KEY),
        route("POST /remove-secret", "Removes a secret.")
            .takes(json::<secret::RemoveSecret>())
            .gives_nothing()
            .fails(404, "There is no such secret.")
            .fails(409, "It is in use."),
        route("POST /add-recovery", "Lets an age key open the secrets of later backups.")
            .takes(json::<secret::Recovery>())
            .gives_nothing()
            .fails(409, NO_KEY),
        route("POST /remove-recovery", "Takes a recovery key away.")
            .takes(json::<secret::Recovery>())
            .gives_nothing()
            .fails(404, "It is no recovery key.")
            .fails(409, NO_KEY),
        route("POST /recover-secrets", "Opens locked secrets with a recovery key.")
            .takes(json::<secret::Recover>())
            .gives_nothing()
            .fails(409, "It opens nothing."),
    ];
    Group { name: "Secrets", about: "No route returns a secret's value.", operations }
}

#[rustfmt::skip]
fn credentials() -> Group {
    let operations = vec![
        route("GET /caller", "Tells the caller its name, its role and the units that it is limited to.")
            .gives(json::<access::Rights>()),
        route("GET /tokens", "Lists the tokens with which machines join.")
            .gives(json::<access::Tokens>())
            .fails(409, NOT_OWN),
        route("POST /tokens", "Makes a token.")
            .details("It also deletes those that expired over a week ago.")
            .takes(json::<access::NewToken>())
            .gives(json::<access::IssuedToken>())
            .fails(409, NOT_OWN),
        route("POST /revoke-token", "Revokes a token.")
            .takes(json::<access::RevokeToken>())
            .gives_nothing()
            .fails(404, "No token has that id.")
            .fails(409, NOT_OWN),
        route("GET /access", "Lists the credentials.")
            .gives(json::<access::Credentials>())
            .fails(409, NOT_OWN),
        route("POST /access", "Issues a credential.")
            .takes(json::<access::NewCredential>())
            .gives(json::<access::IssuedCredential>())
            .fails(409, "The name is taken and has not expired, or `fleetd init` has not made the cluster."),
        route("POST /revoke-access", "Revokes a credential.")
            .takes(json::<access::RevokeCredential>())
            .gives_nothing()
            .fails(404, "No credential has that name.")
            .fails(409, NOT_OWN),
    ];
    Group { name: "Tokens and credentials", about: "", operations }
}

#[rustfmt::skip]
fn backups() -> Group {
    let operations = vec![
        route("GET /export", "Gives the whole desired state.")
            .query::<bool>("partial", "Leaves out what cannot be exported, with a warning.")
            .gives(json::<backup::Backup>())
            .fails(409, "It would lack a newer release's fields.")
            .fails(503, "It would lack a record that cannot be read, or the store cannot be used."),
        route("POST /import", "Adds what the store lacks, out of any part of an export.")
            .details("Each step is safe to repeat. With `\"dryRun\": true` nothing is written.")
            .takes(json::<backup::Import>())
            .gives(json::<backup::Imported>())
            .fails(409, UNSUITED),
    ];
    Group { name: "Backups", about: "", operations }
}

#[rustfmt::skip]
fn targets() -> Group {
    let operations = vec![
        route("GET /targets/agents", "Lists the agents, for Prometheus to scrape.")
            .query::<u16>("port", "Their port. By default it is each one's TLS port, or else this agent's.")
            .gives(json::<Vec<TargetGroup>>()),
        route("GET /targets/units", "Lists each port of each ready copy.")
            .query::<String>("port", "Only the ports with this name or number.")
            .query::<Vec<String>>("unit", "Only the units that match one of these globs.")
            .gives(json::<Vec<TargetGroup>>()),
    ];
    Group { name: "Prometheus", about: "These answer in the format of `http_sd_configs`.", operations }
}

#[rustfmt::skip]
fn agent() -> Group {
    let operations = vec![
        route("GET /metrics", "Gives this agent's metrics, and on the leader the cluster's.")
            .details("This route has no prefix.")
            .query::<String>("format", "`openmetrics`, the default, or `text`, which `promtool` reads.")
            .gives(raw("application/openmetrics-text"))
            .gives(raw("text/plain")),
        route("GET /discovery", "Describes fleet 1.0's routes in Google's discovery format.")
            .gives(json::<serde_json::Map<String, serde_json::Value>>()),
    ];
    Group { name: "The agent", about: "These need no store.", operations }
}
