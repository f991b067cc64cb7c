"""Times the job's steps, and splits some of them into work, waits for the host and waits for communication."""
