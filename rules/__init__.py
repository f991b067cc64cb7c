"""Generates the Prometheus rules, for the plain file and for the chart. Run `make rules` after a change."""
