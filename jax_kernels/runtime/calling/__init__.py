"""From a request to a compiled program and back."""
