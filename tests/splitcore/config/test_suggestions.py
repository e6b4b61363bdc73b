import pytest

from splitcore.config.data import DATASETS
from splitcore.config.train import TrainConfig
from splitcore.errors import unknown
from splitcore.schedule.schemes import SCHEMES


@pytest.mark.parametrize(
    ("name", "known"),
    [
        ("epochs", TrainConfig.model_fields),
        ("epsl", SCHEMES),
        ("cifar100", DATASETS),
        ("emnist", DATASETS),
        ("pi3", ["pi4", "pi5"]),
        ("resnet50", ["resnet18", "lenet"]),
        ("int2", ["int8", "fp16"]),
        ("bf16", ["int8", "fp16"]),
        ("nadam", ["sgd", "adam", "adamw"]),
        ("adamax", ["sgd", "adam", "adamw"]),
        ("fedavgm", ["fedavg", "fedprox"]),
        ("ssl", ["sl", "sfl"]),
        ("edge-2", ["edge-0", "edge-1"]),
        ("min_rounds", ["max_rounds"]),
    ],
)
def test_another_methods_name_gets_the_choices_and_no_suggestion(name, known):
    assert unknown("name", name, known).endswith(f"; use {', '.join(known)}")


@pytest.mark.parametrize(
    ("typo", "meant"),
    [
        ("batchsize", "batch_size"),
        ("Local-Step", "local_steps"),
        ("optimiser", "optimizer"),
        ("momentun", "momentum"),
        ("shedule", "schedule"),
        ("weigth_decay", "weight_decay"),
        ("beta", "betas"),
        ("cifar-10", "cifar10"),
        ("cfiar10", "cifar10"),
        ("minst", "mnist"),
        ("mnistt", "mnist"),
    ],
)
def test_a_typo_is_corrected(typo, meant):
    assert unknown("name", typo, [*TrainConfig.model_fields, *DATASETS]).endswith(
        f"mean {meant!r}?"
    )
