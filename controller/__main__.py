"""A splitbed controller. Devices and edges join it, and `splitbed run --attach` gives it runs."""

import argparse

from controller.service import SHORTEST_PAUSE_S, serve
from splitcore.runtime.process import run_service

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m controller", description=__doc__)
    parser.add_argument("--listen", metavar="HOST:PORT", default="127.0.0.1:50051")
    run_service(serve(parser.parse_args().listen), shortest_pause_s=SHORTEST_PAUSE_S)
