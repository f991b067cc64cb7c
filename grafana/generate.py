"""From the three boards to their JSON."""

import json
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana import all_jobs, one_job, sources

FOLDER = Path(__file__).with_name("dashboards")


def generate() -> dict[str, str]:
    """Each file's text, by its name."""
    files = {}
    for module in (all_jobs, one_job, sources):
        document = json.loads(JSONEncoder().encode(module.build().build()), object_hook=_in_plain_view)
        for number, panel in enumerate(document["panels"], 1):  # the SDK sets no ids
            panel["id"] = number
        files[f"{document['uid']}.json"] = json.dumps(document, indent=2, sort_keys=True) + "\n"
    return files


def _in_plain_view(item: dict[str, Any]) -> dict[str, Any]:
    """The SDK gives every link and annotation a placement that tucks it away in a menu, and offers no other."""
    return {key: value for key, value in item.items() if (key, value) != ("placement", "inControlsMenu")}
