"""The edge service: bodies, the mean over its cluster, and the exchange with its neighbours."""
