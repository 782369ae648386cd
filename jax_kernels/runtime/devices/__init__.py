"""Where a model's weights and programs live."""
