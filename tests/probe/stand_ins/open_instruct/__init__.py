"""Has the names, signatures and order of calls that the hook depends on, and nothing else of open-instruct."""
