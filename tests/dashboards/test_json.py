"""The committed JSON, with no server."""

import json
import re
from itertools import product

import jsonschema
import pytest

from grafana.generate import FOLDER, generate
from tests.support.rig import shared

FILES = sorted(FOLDER.iterdir())
each_dashboard = pytest.mark.parametrize(
    "board", [json.loads(path.read_text()) for path in FILES], ids=lambda b: b["uid"]
)


def test_the_json_is_what_the_code_generates():
    assert {path.name: path.read_text() for path in FILES} == generate(), "run `make dashboards`"


@each_dashboard
def test_grafanas_schema_accepts_it(board):
    definitions = json.loads(shared("schemas/grafana-dashboard.json").read_text())["definitions"]
    validator = jsonschema.Draft7Validator({"definitions": definitions, "$ref": "#/definitions/Dashboard"})
    validator.validate(board)
    assert not validator.is_valid(board | {"panels": [board["panels"][1] | {"gridPos": {"w": "wide"}}]})


@each_dashboard
def test_panels_are_described_and_fill_the_grid_without_overlap(board):
    cells = []
    for panel in board["panels"]:
        at = panel["gridPos"]
        cells += product(range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"]))
        if panel["type"] != "row":
            assert panel["description"], panel["title"]
            assert {one["datasource"]["uid"] for one in [panel, *panel["targets"]]} == {"${datasource}"}
            assert len({target["refId"] for target in panel["targets"]}) == len(panel["targets"])
        if panel["type"] in ("timeseries", "stat"):
            assert panel["fieldConfig"]["defaults"]["unit"], panel["title"]
    assert sorted(cells) == list(product(range(24), range(len(cells) // 24)))


@each_dashboard
def test_links_and_variables_lead_somewhere(board):
    text = json.dumps(board)
    assert "inControlsMenu" not in text
    assert set(re.findall(r"/d/([\w-]+)", text)) | {board["uid"]} == {path.stem for path in FILES}
    assert set(re.findall(r"\$\{?([a-z]\w+)", text)) == {variable["name"] for variable in board["templating"]["list"]}
