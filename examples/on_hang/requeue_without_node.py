#!/usr/bin/env python3
"""Requeues the Slurm job that it runs in, without the culprit's node.

Give it to the job's hub, or on one node to its exporter, in a job submitted with --requeue:

    fr-exporter serve --sidecars ... --on-hang /path/to/requeue_without_node.py &
"""

import json
import os
import signal
import subprocess
import sys

MOST_RESTARTS = 3  # a bug hangs the job on every node
MOST_NODES = 2  # culprits on more nodes than this have some other thing in common


def slurm(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()


def main():
    incident, job = json.load(sys.stdin), os.environ.get("SLURM_JOB_ID")
    if not job:
        sys.exit("SLURM_JOB_ID is not set: the exporter must run inside the job")
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= MOST_RESTARTS:
        sys.exit(f"job {job} has been restarted {MOST_RESTARTS} times, and is left as it is")

    at_fault = [
        culprit["node"]
        for culprit in incident["culprits"]
        if culprit["cause"] not in ("mismatch", "deadlock") and culprit["kind"] != "exception"
    ] or [incident["vanished_node"]]
    blamed = {name for node in filter(None, at_fault) for name in (node, node.partition(".")[0])}
    # The job says what its host is called. Only names that Slurm itself gives are passed on to scontrol.
    nodes = [node for node in slurm("scontrol", "show", "hostnames") if node in blamed]
    commands = f"requeue {job}\n"
    if 0 < len(nodes) <= MOST_NODES:
        excluded = ",".join(slurm("squeue", "--noheader", f"--jobs={job}", "--format=%x") + nodes)
        commands += f"update JobId={job} ExcNodeList={excluded}\n"
    print(commands, flush=True)

    # Only a pending job can be given nodes to avoid, and requeuing ends this process with the rest of the job. So one
    # scontrol, deaf to SIGTERM, does both within milliseconds.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.exit(subprocess.run(["scontrol"], input=commands, text=True).returncode)


if __name__ == "__main__":
    main()
