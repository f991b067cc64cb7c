"""Describes the exception that ends a rank, and where it was raised."""

import dis
from typing import Any

from fr_exporter.probe.rank.stack import Stack, published, walk
from fr_exporter.stats.layout import TIMING_FOLDER


def describe_failure(error: BaseException | None) -> dict[str, Any]:
    """The fields that describe an exception. Empty for a clean exit."""
    status: int | None = None if isinstance(error, KeyboardInterrupt) else 1  # Python then ends itself with SIGINT
    if isinstance(error, SystemExit):
        status = error.code % 256 if isinstance(error.code, int) else int(error.code is not None)
        if not status:
            return {}
        error = error.__context__ or error  # mp.spawn turns an exception into an exit status
    if error is None:
        return {}
    failure: dict[str, Any] = {"error": f"{type(error).__name__}: {error}"[:300]}
    if status:
        failure["status"] = status
    if place := error.__traceback__:
        outermost_first: Stack = [*reversed(walk(place.tb_frame.f_back)), (place.tb_frame.f_code, place.tb_lineno or 0)]
        deeper = place
        while deeper.tb_next:
            deeper = deeper.tb_next
            if TIMING_FOLDER not in deeper.tb_frame.f_code.co_filename:
                place = deeper
                outermost_first.append((place.tb_frame.f_code, place.tb_lineno or 0))
        code = place.tb_frame.f_code
        failure["raised_in"] = code.co_filename[-160:]
        failure["by_statement"] = dis.opname[code.co_code[place.tb_lasti]] == "RAISE_VARARGS"  # or by a call into C
        failure["frames"] = published(outermost_first[::-1])
    return failure
