"""Scoring a stream of rows in batches. Private: the command line and the Beam handler share it."""
