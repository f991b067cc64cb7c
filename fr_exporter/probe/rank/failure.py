"""The exception that ends a rank, and where it was raised."""

import dis
from typing import Any


def describe_failure(error: BaseException | None) -> dict[str, Any]:
    """Empty for a clean exit."""
    if isinstance(error, SystemExit):
        if not error.code:
            return {}
        error = error.__context__ or error  # mp.spawn turns an exception into an exit status
    if error is None:
        return {}
    failure: dict[str, Any] = {"error": f"{type(error).__name__}: {error}"[:300]}
    place = error.__traceback__
    while place and place.tb_next:
        place = place.tb_next
    if place:
        code = place.tb_frame.f_code
        failure["raised_in"] = code.co_filename[-160:]
        failure["by_statement"] = dis.opname[code.co_code[place.tb_lasti]] == "RAISE_VARARGS"  # or by a call into C
    return failure
