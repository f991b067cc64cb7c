import sys

from fr_exporter.cli.main import main

sys.exit(main())
