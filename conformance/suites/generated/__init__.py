"""The `ops` and `programs` suites: seeded graphs, each with many requests.

`building`, `ops` and `programs` import TensorFlow, and so run only in its worker. The other
modules run where sparsejit does.
"""
