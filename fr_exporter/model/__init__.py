"""The data types that all layers share: traces, ranks, worlds, verdicts and incidents."""
