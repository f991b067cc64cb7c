"""`analyze` in this process."""

import contextlib
import io
import json
import tarfile
from pathlib import Path

import pytest

from fr_exporter.cli.analyze import command
from fr_exporter.cli.flags.parser import Parser
from fr_exporter.feeds.decoding import decoder
from fr_exporter.feeds.decoding.worker import read_file
from tests.support.story import Story

FIXTURES = Path(__file__).parents[1] / "post_mortems/fixtures"


def analyze(*arguments):
    """The document, with the exit status. Starting a worker would take most of a test's time, so none is."""

    def decode_here(self, tasks):
        return [read_file(*task[:3], self._limits) for task in tasks]

    parser, output = Parser(), io.StringIO()
    command.configure(parser)
    with contextlib.redirect_stdout(output), pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoder.Decoder, "_run", decode_here)
        patch.setattr(command.gc, "disable", lambda: None)
        patch.setattr(command.logging.getLogger("fr_exporter"), "setLevel", lambda level: None)
        status = command.main(parser.parse([*map(str, arguments), "--json"]))
    return json.loads(output.getvalue()) | {"status": status}


def only(*arguments):
    (job,) = analyze(*arguments)["jobs"]
    return job


def named(job):
    """Culprits with their causes, and suspects."""
    return {culprit["rank"]: culprit["cause"] for culprit in job["culprits"]}, job["suspects"]


def hang(culprit=3, size=4, **options):
    story = Story(size, **options).run()
    story.call(by=[rank for rank in range(size) if rank != culprit], finished=False)
    return story


def unpacked(name, folder):
    with tarfile.open(FIXTURES / f"{name}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder
