"""From the three boards to their JSON."""

import json
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana import all_jobs, one_job, sources

FOLDER = Path(__file__).with_name("dashboards")


def generate() -> dict[str, str]:
    """Each file's text, by its name."""
    files = {}
    for module in (all_jobs, one_job, sources):
        document = json.loads(JSONEncoder().encode(module.build().build()))
        for number, panel in enumerate(document["panels"], 1):  # the SDK sets no ids
            panel["id"] = number
        files[f"{document['uid']}.json"] = json.dumps(document, indent=2, sort_keys=True) + "\n"
    return files
