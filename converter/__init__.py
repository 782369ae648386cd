"""Files to graph and back. Needs neither JAX nor TensorFlow."""
