"""Making programs: in this process, in the background, or from a file."""
