"""Each feed observes one kind of input and yields ranks, with when they were seen. None of them judges."""
