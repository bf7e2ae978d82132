"""Holds COUNT slow or idle connections to a Unix socket for two minutes at most.

usage: crowd.py PATH COUNT
"""
import itertools
import resource
import socket
import sys
import time

path, count = sys.argv[1], int(sys.argv[2])
resource.setrlimit(resource.RLIMIT_NOFILE, (count + 64,) * 2)

# What each kind of client sends at first, and then every half second.
KINDS = [
    (b"", b""),
    (b"GET /fleet/v1/discovery HTTP/1.1\r\nHost: fleet\r\n\r\n", b""),
    (b"GET /fleet/v1/units HTTP/1.1\r\nX-Slow: ", b"x"),
    (b"POST /fleet/v1/lookup HTTP/1.1\r\nHost: fleet\r\n"
     b"Content-Type: application/json\r\nContent-Length: 1000\r\n\r\n", b" "),
]


def connect(opening):
    client = socket.socket(socket.AF_UNIX)
    client.connect(path)
    client.setblocking(False)
    is_open(client, opening)
    return client


def is_open(client, data):
    try:
        client.send(data)
        return client.recv(65536) != b""
    except BlockingIOError:
        return True
    except ConnectionError:
        return False


kinds = list(itertools.islice(itertools.cycle(KINDS), count))
clients = [connect(opening) for opening, _ in kinds]
for _ in range(240):
    time.sleep(0.5)
    for index, (opening, trickle) in enumerate(kinds):
        if not is_open(clients[index], trickle):
            print("dropped", flush=True)
            clients[index].close()
            clients[index] = connect(opening)
