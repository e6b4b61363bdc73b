"""A splitbed edge server. It joins a controller and serves its runs."""

from edge_server.service import EdgeService
from splitcore.process import run_service
from splitcore.worker.service import parse_options

if __name__ == "__main__":
    run_service(EdgeService(parse_options("edge_server", __doc__)).serve())
