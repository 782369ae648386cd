"""Computing int64 values in 32 bits where they are sure to fit: a TPU emulates the rest."""
