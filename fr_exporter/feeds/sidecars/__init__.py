"""The feed of a hub: the ranks that other exporters see."""
