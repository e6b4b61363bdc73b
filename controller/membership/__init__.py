"""Which workers have joined, and which nodes are available in each round."""
