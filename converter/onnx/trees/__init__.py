"""From the decision trees of a file to the one core op that runs them."""
