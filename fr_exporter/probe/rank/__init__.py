"""The probe's threads in a rank: its heartbeat, samples, stack and snapshots."""
