"""`python -m sparsejit` is the command line."""

from sparsejit.cli import main

main()
