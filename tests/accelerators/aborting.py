"""A worker for the tests of `supervision`, with no compiler. It aborts on the case "fatal"."""

import os
import resource
import sys
from multiprocessing.connection import Connection

from tests.accelerators.cases import Outcome

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
connection = Connection(int(sys.argv[2]))
connection.send("ready")
while True:
    job, *arguments = connection.recv()
    if job == "surroundings":
        connection.send((os.readlink("/proc/self/ns/net"), dict(os.environ)))
    elif any(case.name == "fatal" for case in arguments[0]):
        print("Check failed: the last words", file=sys.stderr, flush=True)
        os.abort()
    else:
        connection.send(Outcome("passed"))
