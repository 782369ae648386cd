"""From a graph to a traced function on padded tensors."""
