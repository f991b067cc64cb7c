"""Imports torch once, and forks a job's ranks for each line of JSON on standard input. It answers with their pids."""

import json
import os
import runpy
import signal
import sys

import torch.distributed  # noqa: F401


def become_rank(request, rank):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    output = os.open(request["output"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    for stream in (1, 2):
        os.dup2(output, stream)
    os.environ.update(request["environments"][rank])
    sys.argv = request["command"]
    runpy.run_path(sys.argv[0], run_name="__main__")
    sys.exit()


signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for line in sys.stdin:
    request, pids = json.loads(line), []
    for module in request["imports"]:
        __import__(module)
    for rank in range(len(request["environments"])):
        pids.append(os.fork() or become_rank(request, rank))
    print(json.dumps(pids), flush=True)
