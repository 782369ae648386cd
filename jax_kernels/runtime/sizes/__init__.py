"""Lengths that only a run can tell: their arithmetic, and the room that they are given."""
