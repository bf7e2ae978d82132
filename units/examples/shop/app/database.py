"""As much of a Redis client as the shop needs."""

import os
import socket


def ask(*words: str) -> str:
    """Runs one command whose answer is a line or a string."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(10)
        connection.connect(os.environ["DATABASE"])
        stream = connection.makefile("rwb")
        for command in (("AUTH", os.environ["PASSWORD"]), words):
            stream.write(b"*%d\r\n" % len(command))
            for word in map(str.encode, command):
                stream.write(b"$%d\r\n%b\r\n" % (len(word), word))
            stream.flush()
            answer = stream.readline().decode().strip()
            if answer[:1] not in ("+", ":", "$") or answer == "$-1":
                raise OSError(f"the database answers {command[0]} with {answer!r}")
        return stream.readline().decode().strip() if answer[0] == "$" else answer[1:]
