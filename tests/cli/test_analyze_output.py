"""What `analyze` prints, to a pipe and to a terminal."""

import contextlib
import json
import os
import pty
import re
import subprocess
import sys

from tests.support.exporter import COMMAND
from tests.support.rig import clean_environment, process
from tests.support.story import Story, write_dumps

ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def environment(**variables):
    kept = {k: v for k, v in clean_environment().items() if k not in ("NO_COLOR", "FORCE_COLOR", "COLUMNS")}
    return kept | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8"} | variables


def piped(*arguments, **variables):
    command = [*COMMAND, "analyze", *arguments]
    return subprocess.run(command, env=environment(**variables), capture_output=True, encoding="utf-8", check=False)


def in_a_terminal(*arguments, stdout=None, **variables):
    ours, theirs = pty.openpty()
    output = b""
    with process(
        [*COMMAND, "analyze", *arguments], env=environment(**variables), stdout=stdout or theirs, stderr=theirs
    ):
        os.close(theirs)
        with contextlib.suppress(OSError):  # how a terminal says that the other side has closed it
            while chunk := os.read(ours, 65536):
                output += chunk
    os.close(ours)
    return output.decode().replace("\r\n", "\n")


def hung():
    story = Story(4, tp=[[0, 1], [2, 3]], dp=[[0, 2], [1, 3]]).run()
    story.call(group="tp", by=[3], finished=False)
    story.call(group="dp", by=[0, 1], finished=False)
    return story


def test_a_pipe_gets_the_story_in_plain_text(tmp_path):
    (hung().write(tmp_path / "llama") / "rank_9").write_bytes(b"\x80\x02}q")
    done = piped(tmp_path)
    first, rest = done.stdout.split("\n", 1)
    assert (done.returncode, done.stderr) == (1, "")
    assert first.startswith("llama: desync: rank 2 never called all_reduce #4")
    assert (
        "\n    └─ rank 3 waits in all_reduce #4 in tp" in rest or "\n    ├─ rank 3 waits in all_reduce #4 in tp" in rest
    )
    assert re.search(r"\n    [│ ]  └─ rank 1 waits in all_reduce #4 in dp", rest)
    assert re.search(r"\n    rank 2 +all_reduce +all_reduce +not called\n", rest)
    assert "rank_9: truncated: the pickle stops after 4 bytes" in rest
    assert "\x1b" not in done.stdout


def test_a_mismatch_is_marked_without_colour_too(tmp_path):
    story = Story(4).run()
    story.call(by=[0, 1, 3], finished=False)
    story.call(by=[2], finished=False, sizes=((7,),))
    assert re.findall(r"(\w+) +(\w+) +> (.*) <", piped(story.write(tmp_path)).stdout) == [("elements", "8", "7")]


def test_a_terminal_gets_the_same_story_with_only_the_culprit_in_red(tmp_path):
    hung().write(tmp_path)
    coloured = in_a_terminal(tmp_path)
    assert piped(tmp_path).stdout in ESCAPES.sub("", coloured)
    assert {text.strip() for text in re.findall(r"\x1b\[1;31m([^\x1b]*)", coloured)} == {
        "desync",
        "rank 2",
        "not called",
    }
    assert "31m" not in in_a_terminal(tmp_path, NO_COLOR="1")


def test_a_large_directory_has_a_progress_bar_that_stays_out_of_the_output(tmp_path):
    Story(600).run(steps=1).write(tmp_path / "dumps")
    with (tmp_path / "out").open("w") as output:
        shown = in_a_terminal(tmp_path / "dumps", "--json", stdout=output)
    assert re.search("Reading dumps.*600/600", ESCAPES.sub("", shown))
    assert json.loads((tmp_path / "out").read_text())["jobs"][0]["state"] == "healthy"


def test_whatever_a_dump_says_is_text_in_a_terminal(tmp_path):
    text = "[blink]\x1b]0;x\x07\x9b2J\n:boom:"
    story = Story(2, **{text: [[0, 1]]}).run()
    story.call(text.replace(":", ""), text, by=[0], finished=False)
    dumps = story.dumps()
    dumps[1][0]["entries"][-1]["frames"] = [{"name": text, "filename": text, "line": 1}]
    shown = ESCAPES.sub("", in_a_terminal(write_dumps(tmp_path / text, dumps)))
    assert r"[blink]\x1b]0;x\x07\x9b2J\n:boom:" in shown
    assert shown.replace("\n", "").replace("\r", "").isprintable()


def test_an_ascii_locale_still_gets_the_story(tmp_path):
    done = piped(hung().write(tmp_path / "é"), PYTHONIOENCODING="ascii")
    assert (done.returncode, done.stderr) == (1, "")
    assert "rank 1 waits in" in done.stdout


def test_a_directory_of_other_files_says_what_is_looked_for(tmp_path):
    (tmp_path / "recorder.pkl").touch()
    done = piped(tmp_path)
    assert done.returncode == 2
    assert f"no dump in {tmp_path}" in done.stdout
    assert "--dump-pattern" in done.stdout


def test_a_page_that_cannot_be_written_is_one_line(tmp_path):
    done = piped(hung().write(tmp_path), "--html", tmp_path / "gone" / "page.html")
    assert done.returncode == 2
    assert done.stderr == f"fr-exporter: --html: cannot write '{tmp_path}/gone/page.html': No such file or directory\n"


def test_no_command_loads_a_library_before_it_needs_it(tmp_path):
    code = (
        "import sys; from fr_exporter.cli.main import main; main(['analyze', sys.argv[1]]);"
        "assert 'tornado' not in sys.modules; import fr_exporter.cli.serve.command;"
        "print(sorted({'bcrypt', 'jinja2', 'rich', 'yaml'} & sys.modules.keys()))"
    )
    output = subprocess.check_output([sys.executable, "-c", code, hung().write(tmp_path)], env=environment(), text=True)
    assert output.splitlines()[-1] == "[]"
