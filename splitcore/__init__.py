"""What the three services and the front door share. It imports none of them."""

import os

# gRPC reads these once, when it loads. It would print its own version of errors that we report in
# one line, and pause its threads around every subprocess, though nothing forks once it has started.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
