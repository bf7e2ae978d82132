"""Drives the agent with PyPI's `fleetpy`, and asks systemd what happened."""
import fleetpy

from checks import MACHINE_ID, in_systemd, wait_for

# fleetpy calls vars() on a named tuple, which Python no longer allows.
fleetpy.unit.vars = lambda option: option._asdict()

client = fleetpy.Client("http://127.0.0.1:49153")

(machine,) = client.machines()
assert (machine.id, machine.metadata) == (MACHINE_ID, {}), machine

units = [client.unit("plain", str(n), from_file="sleeper.service") for n in range(5)]
names = [unit.name for unit in units]
assert all(unit.submit() for unit in units)
wait_for(lambda: all(in_systemd(name, "LoadState") == "loaded" for name in names))
assert all(unit.start() for unit in units)
wait_for(lambda: all(in_systemd(name, "ActiveState") == "active" for name in names))

running = [(MACHINE_ID, name, "running") for name in names]
wait_for(lambda: [(s.id, s.unit, s.sub_state) for s in client.state(full=True)] == running)
listed = [(unit.name, unit.state, unit.options()) for unit in client.units()]
assert listed == [(unit.name, "launched", unit.options()) for unit in units], listed

assert units[0].stop()
wait_for(lambda: in_systemd(names[0], "ActiveState") == "inactive")
assert all(unit.destroy() for unit in units)
wait_for(lambda: all(in_systemd(name, "LoadState") == "not-found" for name in names))
assert not units[0].destroy()
assert client.units() == []
