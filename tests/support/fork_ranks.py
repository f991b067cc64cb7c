"""`fork_ranks.py STATUS_FILE ENVIRONMENTS SCRIPT...` forks a rank for each environment, which runs the script. Once all
have ended, it writes 0 to the file, or 1 if any failed."""

import json
import os
import runpy
import sys
from pathlib import Path

_, status_file, environments, *sys.argv = sys.argv
environments = json.loads(environments)
for variables in environments:
    if os.fork() == 0:
        os.environ.update(variables)
        runpy.run_path(sys.argv[0], run_name="__main__")
        sys.exit()
statuses = [os.wait()[1] for _ in environments]
Path(status_file).write_text(str(int(any(statuses))))
