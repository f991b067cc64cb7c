"""Records the hang that `fr-exporter demo` serves: the probe's snapshots of a real gloo job.

They are stored as JSON. Host names and the recording machine's folders are replaced, and nothing else is changed.
"""

import json
import pickle
import re
import tempfile
import time
from pathlib import Path

from fr_exporter.cli.demo.command import RECORDING, live_job

RANKS, STALL_SECONDS = 8, 42


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        with live_job(Path(home), RANKS, "--fault=loader", "--step=31", name="demo-recording") as job:
            while len(files := sorted(Path(home).glob("dumps/**/rank_?"))) < RANKS:
                if job.poll() is not None:
                    raise SystemExit("the job ended before it hung")
                time.sleep(0.5)
            time.sleep(STALL_SECONDS - 5)
        for file in files:
            snapshot, touched = pickle.loads(file.read_bytes()), file.stat().st_mtime
            snapshot |= {
                "host": f"node-{snapshot['rank']['rank'] // 4}",
                "at": touched,
                "idle": snapshot["idle"] + touched - snapshot["at"],
                "recorders": {backend: pickle.loads(data) for backend, data in snapshot["recorders"].items()},
            }
            text = json.dumps(snapshot, separators=(",", ":")).replace(home, "")
            text = re.sub(r'"/[^"]*?/(torch|fr_exporter)/', r'"/site-packages/\1/', text)
            (RECORDING / f"{file.name}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
