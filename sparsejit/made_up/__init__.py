"""Making up requests for a model, from its graph alone."""
