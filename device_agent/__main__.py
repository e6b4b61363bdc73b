"""A splitbed device. It joins a controller and serves its runs."""

from device_agent.service import DeviceService
from splitcore.process import run_service
from splitcore.worker.service import parse_options

if __name__ == "__main__":
    run_service(DeviceService(parse_options("device_agent", __doc__)).serve())
