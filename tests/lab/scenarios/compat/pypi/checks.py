"""What the scripts for both clients share."""
import subprocess
import time

MACHINE_ID = open("/etc/machine-id").read().strip()


def in_systemd(unit, name):
    command = ["systemctl", "show", "--value", "-p", name, unit]
    return subprocess.check_output(command, text=True).strip()


def wait_for(condition):
    deadline = time.monotonic() + 45
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
