"""Puts a verdict into words, tables and pictures of bounded size, for the page, the terminal and the chat."""
