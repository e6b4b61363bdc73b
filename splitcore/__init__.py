"""Code shared by the controller, devices, edges and `splitbed`. It imports none of them."""

import os

# gRPC reads these once, on import. By default it logs errors that we already report, and pauses its
# threads around every subprocess, although nothing forks after gRPC has started.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
