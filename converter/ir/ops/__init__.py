"""The core op set. Each op is a function that gives its result types, and a NumPy evaluator.

An evaluator raises InputError where TensorFlow's CPU kernel would. It serves constant folding and
the host stage, and it is what every other form of the op is tested against.

What an op does to sizes is declared with it too: `Op` lists the traits, and `sizes` uses them.
"""
