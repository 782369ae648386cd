"""Finding out where a wrong answer comes from."""
