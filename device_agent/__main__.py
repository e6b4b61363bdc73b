"""A splitbed device. It joins a controller and serves its runs."""

from device_agent.service import DeviceService
from device_agent.supervisor import MAX_DEVICES, supervise_devices
from splitcore.runtime.process import run_service
from splitcore.worker.service import Options, option_parser

if __name__ == "__main__":
    parser = option_parser("device_agent", __doc__)
    parser.add_argument(
        "--count", type=int, default=1, metavar="N", help="host N devices, which share memory"
    )
    options = Options(**vars(parser.parse_args()))
    if not 1 <= options.count <= MAX_DEVICES:
        parser.error(f"--count must be from 1 to {MAX_DEVICES}, not {options.count}")
    if options.count > 1:
        supervise_devices(options)
    run_service(DeviceService(options).serve())
