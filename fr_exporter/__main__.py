"""Runs the command line for `python -m fr_exporter`."""

import sys

from fr_exporter.cli.main import main

sys.exit(main())
