"""The hub's feed, which polls other exporters for their ranks."""
