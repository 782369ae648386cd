"""Asking sparsejit and an oracle the same question, and judging the answers."""
