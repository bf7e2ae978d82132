//! The commands that only read: the three tables, and `cat`.

use crate::client::Client;
use crate::format::{self, Format};
use crate::units::{self, Argument};
use crate::{args::List, machines, out, table};
use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet_model::api::{Machine, MachineHold, Unit, UnitReason, UnitState};
use fleet_model::{Hash, HoldCause, HoldStage, MachineId, Rules, UnitName};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};

const NO_UNITS: &str = "Error retrieving list of units from repository";

/// A column's name, and its cell in a row. An empty cell is shown as `-`.
type Column<Row> = (&'static str, fn(&Row, &Lookups) -> String);

/// What cells draw on besides their own row. Each part is fetched only if a column needs it.
#[derive(Default)]
struct Lookups {
    full: bool,
    machines: BTreeMap<MachineId, Machine>,
    reasons: BTreeMap<UnitName, Vec<UnitReason>>,
    holds: Vec<MachineHold>,
    drained: Vec<MachineId>,
}

impl Lookups {
    fn for_units(client: &Client, fields: &str, list: &List) -> Result<Self> {
        let wants = |names: &[&str]| {
            list.format.is_json() || fields.split(',').any(|field| names.contains(&field))
        };
        let mut lookups = Self {
            full: list.full,
            ..Self::default()
        };
        if wants(&["machine", "target", "tmachine"]) {
            match client.machines() {
                Ok(all) => lookups
                    .machines
                    .extend(all.into_iter().map(|m| (m.id.clone(), m))),
                Err(error) => out::warn(format_args!("machine addresses are left out: {error}")),
            }
        }
        if wants(&["reason"]) {
            for reason in client.reasons().context("Error retrieving reasons")?.units {
                lookups
                    .reasons
                    .entry(reason.name.clone())
                    .or_default()
                    .push(reason);
            }
        }
        Ok(lookups)
    }

    fn machine(&self, id: &MachineId) -> String {
        match self.machines.get(id) {
            Some(machine) => machines::label(machine, self.full),
            None => machines::id_label(id, self.full),
        }
    }

    fn hash(&self, hash: Hash) -> String {
        if self.full {
            hash.to_string()
        } else {
            hash.short()
        }
    }

    /// A unit's JSON object, with what only the lookups know.
    fn adorned(
        &self,
        mut entry: serde_json::Value,
        name: &UnitName,
        on: Option<&MachineId>,
    ) -> serde_json::Value {
        let machine = on.and_then(|id| self.machines.get(id));
        entry["hostname"] = json!(machine.map(|machine| &machine.hostname));
        entry["primaryIP"] = json!(machine.map(|machine| &machine.primary_ip));
        entry["reason"] = json!(Some(self.reason(name, on)).filter(|reason| !reason.is_empty()));
        entry
    }

    /// The unit's reasons, without those that concern another machine than `on`.
    fn reason(&self, name: &UnitName, on: Option<&MachineId>) -> String {
        let all = self
            .reasons
            .get(name)
            .into_iter()
            .flatten()
            .map(|reason| &reason.why);
        let here =
            all.filter(|why| on.is_none() || why.machine.is_none() || why.machine.as_ref() == on);
        let messages: BTreeSet<&str> = here.map(|why| why.message.as_str()).collect();
        Vec::from_iter(messages).join("; ")
    }
}

struct StateRow {
    name: UnitName,
    /// `None` for a unit that is listed only for its reason.
    state: Option<UnitState>,
}

impl StateRow {
    fn cell(&self, of: impl Fn(&UnitState) -> String) -> String {
        self.state.as_ref().map(of).unwrap_or_default()
    }

    fn machine(&self) -> Option<&MachineId> {
        self.state.as_ref().map(|state| &state.machine_id)
    }
}

const STATE_COLUMNS: &[Column<StateRow>] = &[
    ("unit", |row, _| row.name.to_string()),
    ("machine", |row, known| {
        row.cell(|state| known.machine(&state.machine_id))
    }),
    ("load", |row, _| {
        row.cell(|state| state.systemd_load_state.clone())
    }),
    ("active", |row, _| {
        row.cell(|state| state.systemd_active_state.clone())
    }),
    ("sub", |row, _| {
        row.cell(|state| state.systemd_sub_state.clone())
    }),
    ("hash", |row, known| {
        row.cell(|state| known.hash(state.hash))
    }),
    ("reason", |row, known| {
        known.reason(&row.name, row.machine())
    }),
];

pub fn units(client: &Client, fields: &str, list: &List) -> Result<()> {
    let columns = select(STATE_COLUMNS, fields)?;
    let states = client.states(None).context(NO_UNITS)?;
    let known = Lookups::for_units(client, fields, list)?;
    let listed: BTreeSet<&UnitName> = states.iter().map(|state| &state.name).collect();
    let pending = known.reasons.keys().filter(|name| !listed.contains(name));
    let mut rows: Vec<_> = pending
        .map(|name| StateRow {
            name: name.clone(),
            state: None,
        })
        .collect();
    rows.extend(states.into_iter().map(|state| StateRow {
        name: state.name.clone(),
        state: Some(state),
    }));
    rows.sort_by(|a, b| (&a.name, a.machine()).cmp(&(&b.name, b.machine())));
    if list.format.is_json() {
        let entry = |row: &StateRow| {
            let state = row
                .state
                .as_ref()
                .map_or(json!({"name": row.name}), |state| json!(state));
            known.adorned(state, &row.name, row.machine())
        };
        return print_json(client, rows.iter().map(entry));
    }
    print(client, &columns, &rows, &known, list);
    Ok(())
}

struct FileRow {
    unit: Unit,
    hash: Hash,
    description: String,
    global: bool,
}

impl FileRow {
    fn new(unit: Unit) -> Self {
        let text = units::text(&unit);
        let file = text.file();
        // The first, as in fleet 1.0's table.
        let description = file
            .values("Unit", "Description")
            .next()
            .unwrap_or_default()
            .into();
        Self {
            hash: text.hash(),
            description,
            global: Rules::of(&unit.name, &file).global,
            unit,
        }
    }

    fn state(&self, _: &Lookups) -> String {
        let state = self.unit.current_state.filter(|_| !self.global);
        state.map(|state| state.to_string()).unwrap_or_default()
    }

    fn target(&self, known: &Lookups) -> String {
        match &self.unit.machine_id {
            _ if self.global => "global".into(),
            Some(id) => known.machine(id),
            None => String::new(),
        }
    }
}

const FILE_COLUMNS: &[Column<FileRow>] = &[
    ("unit", |row, _| row.unit.name.to_string()),
    ("hash", |row, known| known.hash(row.hash)),
    ("dstate", |row, _| row.unit.desired_state.to_string()),
    ("state", FileRow::state),
    ("target", FileRow::target),
    ("tmachine", FileRow::target),
    ("desc", |row, _| row.description.clone()),
    ("global", |row, _| row.global.to_string()),
    ("reason", |row, known| known.reason(&row.unit.name, None)),
];

pub fn unit_files(client: &Client, fields: &str, list: &List) -> Result<()> {
    let columns = select(FILE_COLUMNS, fields)?;
    if columns.iter().any(|(name, _)| *name == "tmachine") {
        out::warn("The \"tmachine\" field is deprecated. Use \"target\" instead");
    }
    let mut rows: Vec<_> = client
        .units()
        .context(NO_UNITS)?
        .into_iter()
        .map(FileRow::new)
        .collect();
    rows.sort_by(|a, b| a.unit.name.cmp(&b.unit.name));
    if list.format.is_json() {
        let known = Lookups::for_units(client, fields, list)?;
        let entry = |row: &FileRow| {
            let mut entry = json!(row.unit);
            entry["hash"] = json!(row.hash);
            entry["global"] = json!(row.global);
            entry["description"] = json!(row.description);
            if row.global {
                entry["currentState"] = json!(null);
            }
            known.adorned(entry, &row.unit.name, row.unit.machine_id.as_ref())
        };
        return print_json(client, rows.iter().map(entry));
    }
    print(
        client,
        &columns,
        &rows,
        &Lookups::for_units(client, fields, list)?,
        list,
    );
    Ok(())
}

const MACHINE_COLUMNS: &[Column<Machine>] = &[
    ("machine", |machine, known| {
        machines::id_label(&machine.id, known.full)
    }),
    ("ip", |machine, _| machine.primary_ip.clone()),
    ("metadata", |machine, _| {
        Vec::from_iter(
            machine
                .metadata
                .iter()
                .map(|(key, value)| format!("{key}={value}")),
        )
        .join(",")
    }),
    ("hostname", |machine, _| machine.hostname.clone()),
    ("drained", |machine, known| {
        known.drained.contains(&machine.id).to_string()
    }),
    ("hold", |machine, known| {
        let held = known.holds.iter().find(|held| held.machine == machine.id);
        String::from(match held.map(|held| (held.hold.stage, held.hold.cause)) {
            None => "",
            Some((HoldStage::Accepted | HoldStage::Released, _)) => "accepted",
            Some((_, HoldCause::OtherCluster)) => "other-cluster",
            Some((_, HoldCause::OlderStore)) => "older-store",
            Some((_, HoldCause::Imported)) => "imported",
            Some((_, HoldCause::Other(_))) => "other",
        })
    }),
];

pub fn machines(client: &Client, fields: &str, list: &List) -> Result<()> {
    let columns = select(MACHINE_COLUMNS, fields)?;
    let mut rows = client.machines().map_err(|error| {
        anyhow!("Error retrieving list of active machines from fleet API ({error})")
    })?;
    rows.sort_by(|a, b| a.id.cmp(&b.id));
    let holds = match client.holds() {
        Ok(holds) => holds,
        Err(error) if columns.iter().any(|(name, _)| *name == "hold") => {
            bail!("Error retrieving holds: {error}")
        }
        // fleet 1.0 has no holds, and a stale answer comes with a warning of its own.
        Err(_) => Vec::new(),
    };
    let drained = match columns.iter().any(|(name, _)| *name == "drained") {
        true => client
            .drained()
            .context("Error retrieving the drained machines")?,
        false => Vec::new(),
    };
    let known = Lookups {
        full: list.full,
        holds,
        drained,
        ..Lookups::default()
    };
    if list.format.is_json() {
        let entry = |machine: &Machine| {
            let held = known.holds.iter().find(|held| held.machine == machine.id);
            let mut entry = json!(machine);
            entry["hold"] = json!(held.map(|held| &held.hold));
            entry
        };
        return print_json(client, rows.iter().map(entry));
    }
    print(client, &columns, &rows, &known, list);
    for held in known
        .holds
        .iter()
        .filter(|held| held.hold.stage == HoldStage::Held)
    {
        out::warn(format_args!(
            "machine {} is on hold: {}. `fleetctl accept-store` shows what is at stake",
            machines::id_label(&held.machine, list.full),
            held.hold.cause
        ));
    }
    Ok(())
}

pub fn cat(client: &Client, typed: &[String], format: Format) -> Result<()> {
    let [typed] = typed else {
        bail!("One unit file must be provided");
    };
    let argument = Argument::parse(typed)?;
    let cluster = client.lookup(argument.readings().collect());
    let cluster = cluster.with_context(|| format!("Error retrieving Unit {}", argument.name))?;
    warn_if_stale(client);
    let name = argument.name_in(&cluster);
    let unit = cluster
        .get(&name)
        .with_context(|| format!("Unit {name} not found"))?;
    if format.is_json() {
        let text = units::text(unit);
        return format::json(
            &json!({"name": name, "hash": text.hash(), "options": unit.options, "text": text.as_str()}),
        );
    }
    out::document(units::text(unit).as_str());
    Ok(())
}

pub fn warn_if_stale(client: &Client) {
    if let Some(why) = client.stale() {
        out::warn(format_args!(
            "this answer is stale, and covers only the agent's own machine: {why}"
        ));
    }
}

fn print_json(client: &Client, entries: impl Iterator<Item = serde_json::Value>) -> Result<()> {
    warn_if_stale(client);
    format::json(&Vec::from_iter(entries))
}

fn select<Row>(all: &[Column<Row>], fields: &str) -> Result<Vec<Column<Row>>> {
    ensure!(!fields.is_empty(), "Must define output format");
    let find = |field| {
        all.iter()
            .find(|(name, _)| *name == field)
            .copied()
            .with_context(|| {
                let names = Vec::from_iter(all.iter().map(|(name, _)| *name)).join(", ");
                format!("Invalid key in output format: {field:?}; the keys are {names}")
            })
    };
    fields.split(',').map(find).collect()
}

fn print<Row>(
    client: &Client,
    columns: &[Column<Row>],
    rows: &[Row],
    known: &Lookups,
    list: &List,
) {
    let header = (!list.no_legend).then(|| {
        columns
            .iter()
            .map(|(name, _)| name.to_uppercase())
            .collect()
    });
    let or_dash = |cell: String| if cell.is_empty() { "-".into() } else { cell };
    let body = rows.iter().map(|row| {
        columns
            .iter()
            .map(|(_, cell)| or_dash(cell(row, known)))
            .collect()
    });
    out::document(&table::render(&Vec::from_iter(
        header.into_iter().chain(body),
    )));
    warn_if_stale(client);
}
