"""Matchers: a file for each algorithm, or a folder where it needs several."""
