"""Drives the agent with PyPI's `fleet`, and asks systemd what happened."""
import fleet.v1 as fleet
import httplib2

from checks import MACHINE_ID, in_systemd, wait_for

# Given no connection, Google's library would go looking for cloud credentials.
client = fleet.Client("http+unix://%2Frun%2Ffleet.sock", http=httplib2.Http())

(machine,) = client.list_machines()
assert (machine.id, machine.metadata) == (MACHINE_ID, {}), machine

names = [f"google@{n}.service" for n in range(5)]
for name in names:
    client.create_unit(name, fleet.Unit(from_file="sleeper.service"))
wait_for(lambda: all(in_systemd(name, "ActiveState") == "active" for name in names))
assert [unit.name for unit in client.list_units()] == names
wait_for(lambda: [s.systemdSubState for s in client.list_unit_states()] == ["running"] * 5)
(state,) = client.list_unit_states(machine_id=MACHINE_ID, unit_name=names[3])
assert state.name == names[3], state

unit = client.get_unit(names[0])
assert (unit.currentState, unit.machineID) == ("launched", MACHINE_ID), unit
assert str(unit).split() == open("sleeper.service").read().split(), unit
unit.set_desired_state("loaded")
wait_for(lambda: in_systemd(names[0], "ActiveState") == "inactive")

for name in names:
    client.destroy_unit(name)
wait_for(lambda: all(in_systemd(name, "LoadState") == "not-found" for name in names))
try:
    client.get_unit(names[0])
except fleet.APIError as error:
    assert (error.code, error.message) == (404, "unit does not exist"), error
else:
    raise AssertionError("a destroyed unit can be read")
