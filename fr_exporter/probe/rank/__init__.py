"""What runs beside a rank: its heartbeat, samples, stack and evidence."""
