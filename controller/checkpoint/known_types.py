"""The types that a checkpoint treats specially, and how it finds a type by name.

A checkpoint never holds a module or class name of splitbed's. It uses the labels of `OUR_TYPES`,
which stay the same when code moves.
"""

import csv
import importlib
import io
import logging
import socket
import tempfile
import threading
from concurrent.futures import Executor
from functools import reduce
from typing import Any

from controller.estimators import ESTIMATORS
from controller.planners import PLANNERS
from splitcore import planning
from splitcore.arrays import ByRole

OUR_TYPES: dict[str, type] = {
    "assignment": planning.Assignment,
    "by-role": ByRole,
    "costs": planning.Costs,
    "estimates": planning.Estimates,
    "memory-limits": planning.MemoryLimits,
    "past": planning.Past,
    "situation": planning.Situation,
    **{f"planner {name}": cls for name, cls in PLANNERS.items()},
    **{f"estimator {name}": cls for name, cls in ESTIMATORS.items()},
}
LABELS = {cls: label for label, cls in OUR_TYPES.items()}
_OUR_PACKAGES = "controller", "device_agent", "edge_server", "splitbed", "splitcore"

_RESOURCES = (
    io.IOBase,
    type(csv.writer(io.StringIO())),
    logging.Logger,
    logging.Handler,
    socket.socket,
    tempfile.TemporaryDirectory,
    Executor,
    threading.Thread,
    threading.Condition,
    threading.Lock,
    type(threading.RLock()),
)
_RESOURCE_NAMES = "SummaryWriter", "_TemporaryFileWrapper", "tqdm"
"""Names of resource classes that are private, or too slow to import."""
_CONSTRUCTORS = {
    "builtins": "bytearray complex frozendict frozenset iter range reversed set slice "
    "enumerate zip",
    "array": "_array_reconstructor",
    "collections": "Counter OrderedDict defaultdict deque",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "functools": "partial",
    "logging": "getLogger",
    "operator": "attrgetter itemgetter",
    "pathlib": "PosixPath PurePosixPath",
    "random": "Random",
    "re": "_compile",
    "types": "SimpleNamespace",
    "numpy._core.multiarray": "_reconstruct",
    "numpy.ma.core": "_mareconstruct",
    "numpy.random._pickle": "__bit_generator_ctor __generator_ctor __randomstate_ctor",
    "numpy.random.bit_generator": "__pyx_unpickle_SeedSequence",
    "pandas._libs.arrays": "__pyx_unpickle_NDArrayBacked",
    "pandas._libs.internals": "_unpickle_block",
    "pandas.core.indexes.base": "_new_Index",
    "pandas": "StringDtype",
    "pandas.core.internals.managers": "BlockManager",
    "sklearn.tree._tree": "Tree",
    "torch": "Size device",
    "torch._C": "Generator",
}
"""By module: the library functions that reading a checkpoint may call. Each only builds a value."""


def is_ours(module: str) -> bool:
    return module.partition(".")[0] in _OUR_PACKAGES


def is_resource(value: object) -> bool:
    """Whether `value` belongs to a process, like an open file. A resumed plug-in keeps its own."""
    if type(value).__name__ in _RESOURCE_NAMES:
        return True
    return isinstance(value, _RESOURCES) and not isinstance(value, io.StringIO | io.BytesIO)


def is_safe_constructor(function: Any) -> bool:
    allowed = _CONSTRUCTORS.get(getattr(function, "__module__", ""), "")
    return getattr(function, "__name__", None) in allowed.split()


def built_in_estimator(cls: type) -> type | None:
    """The built-in estimator whose `state_dict` this class has, if any."""
    method = getattr(cls, "state_dict", None)
    return next((e for e in ESTIMATORS.values() if method is vars(e)["state_dict"]), None)


def find(module: str, qualified_name: str = "") -> Any:
    """A library's or the user's module, or something in it. Raises LookupError if there is none."""
    if is_ours(module) or "__main__" in module:
        raise LookupError(module)
    try:
        names = qualified_name.split(".") if qualified_name else []
        return reduce(getattr, names, importlib.import_module(module))
    except ImportError, AttributeError, ValueError:
        raise LookupError(f"{module}.{qualified_name}") from None
