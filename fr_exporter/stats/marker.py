"""The empty file that says that no Python with the probe has started yet.

A pod's init container makes it in the stats directory, and the first probe to be attached deletes it. Stats files
cannot tell as much, because there are none until a rank starts, which can be many minutes later.
"""

import os


def marker_path(stats_directory: str) -> str:
    return os.path.join(stats_directory, "probe-expected")
