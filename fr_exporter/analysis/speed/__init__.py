"""Why a world is slow, and what that costs, as pure functions of its steps. `tracker.update` is the way in."""
