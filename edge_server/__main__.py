"""A splitbed edge server. It joins a controller and serves its runs."""

from edge_server.service import EdgeService
from splitcore.runtime.process import run_service
from splitcore.worker.service import Options, option_parser

if __name__ == "__main__":
    options = Options(**vars(option_parser("edge_server", __doc__).parse_args()))
    run_service(EdgeService(options).serve())
