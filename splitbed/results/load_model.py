"""A finished run's model, as a module in the user's own process."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from torch import nn

from splitcore.config.scenario import Scenario
from splitcore.learning.model_file import load_into, read_state_dict
from splitcore.learning.models import MODELS, Task
from splitcore.usercode import UserFiles, file_of, gather


def load_model(scenario: Scenario, model_file: Path, data: Mapping[str, Any]) -> nn.Module:
    """Rebuild the model and load its weights, leaving torch's random generator unchanged.

    `data` is the `data` section of summary.json. The dataset itself is not needed.
    """
    name, options = scenario.model.name, scenario.model.options
    files = UserFiles(gather(Path(file)) if (file := file_of(name)) else {})
    with (
        closing(files),
        torch.random.fork_rng(devices=[]),
        files.wrap_user_errors("building the model"),
    ):
        if file:
            built = files.load(name)(**options)
        else:
            # Only `transformer` takes token ids. Its embedding has one row per token.
            tokens = len(read_state_dict(model_file).get("embedding.project.weight", ()))
            task = Task(tuple(data["shape"]), data["classes"], tokens)
            built = MODELS[name](task, **options)
        model: nn.Module = built if isinstance(built, nn.Module) else built[0]
        load_into(model, model_file)
    return model.eval()
