"""Converting a live TensorFlow function. The only part of the product that imports TensorFlow."""
