"""What happened to one job, folded to a bounded size. The page and the terminal both draw it."""
