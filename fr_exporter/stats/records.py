"""The constants that writers and readers of the record sections share. A change needs a new section name."""

BOUNDS = (
    *(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 5.0, 7.5),
    *(10.0, 15.0, 20.0, 30.0, 45.0, 60.0, 120.0, 300.0, 600.0, 1800.0),
)
# Weight syncs have these as well. They are optional in the formats, where each divides a bucket of BOUNDS.
FINER_BOUNDS = (12.5, 17.5, 25.0, 37.5, 52.5, 75.0, 90.0, 105.0, 150.0, 180.0, 210.0, 250.0)
SYNC_BOUNDS = tuple(sorted(BOUNDS + FINER_BOUNDS))
STEP_BOUNDS = (
    *(0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 5.0, 7.5),
    *(10.0, 15.0, 20.0, 30.0, 60.0, 120.0, 300.0),
)
STATS = ("mean", "min", "max", "median")
SOURCES = ("counted", "reported", "estimated")

# The weight_sync section is one line of JSON and then little-endian doubles, since printing several hundred numbers
# as JSON would cost the trainer more than all the rest of a record. These are positions among the doubles.
FAILURES, LAST_FAILURE, LAST_SUCCESS, LAST_DURATION, LAST_STATS = range(5)
HISTOGRAM_SIZE = len(BOUNDS) + 2  # a count for each bucket, +Inf's included, then the sum
DURATION_HISTOGRAM = LAST_STATS + len(STATS)
ACTOR_HISTOGRAM = DURATION_HISTOGRAM + HISTOGRAM_SIZE
STAT_HISTOGRAMS = ACTOR_HISTOGRAM + HISTOGRAM_SIZE
ACTOR_ROWS = STAT_HISTOGRAMS + len(STATS) * HISTOGRAM_SIZE
ACTOR_ROW_SIZE = 4  # syncs, their seconds, the latest one's seconds, when that one ended

MAX_ACTORS = 256
MAX_AWAITED = 32
MAX_FAILED_ACTORS = 8
OTHER = "other"  # the name of whatever is past a limit
