"""Folders of images, and the user's own function."""

import struct
import zlib

import numpy as np
import psutil
import pytest
from PIL import Image

from harness import ROOT, assert_trained_as_plain_pytorch
from splitcore.config.data import DataConfig
from splitcore.data import loader
from splitcore.errors import SplitbedError
from splitcore.usercode import UserFiles

FACTORIES = ROOT / "tests" / "user" / "factories.py"


def load(folder, **keys):
    data = DataConfig(name="images", path=str(folder), **keys)
    return loader.load(data, loader.fingerprint(data), UserFiles({}))


def paint(folder, count, colour, mode="RGB", size=(6, 4)):
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        Image.new(mode, size, colour).save(folder / f"{mode}{size}{index}.PNG")


def test_a_folder_for_each_class_gives_a_fifth_to_the_test_set(tmp_path):
    paint(tmp_path / "red", 10, (255, 0, 0))
    paint(tmp_path / "blue", 5, (0, 0, 255, 255), "RGBA")
    for litter in "red/.DS_Store", "red/._0.PNG", "red/notes.txt":
        (tmp_path / litter).write_text("x")
    dataset = load(tmp_path)
    assert (dataset.class_names, dataset.test.y.tolist()) == (("blue", "red"), [0, 1, 1])
    assert dataset.train.x.shape == (12, 3, 4, 6)
    assert dataset.test.x[:, :, 0, 0].tolist() == [[0, 0, 255], [255, 0, 0], [255, 0, 0]]
    assert dataset.notes == ("1 files are no image of a class in use, such as red/notes.txt",)


def test_train_and_test_folders_are_kept_apart_and_deep_greys_are_scaled(tmp_path):
    paint(tmp_path / "Train" / "a", 3, 10, "L")
    paint(tmp_path / "Train" / "b", 3, 20, "L")
    paint(tmp_path / "val" / "b", 1, 0x8000, "I;16")
    dataset = load(tmp_path)
    assert (len(dataset.train), dataset.test.y.tolist()) == (6, [1])
    assert (dataset.test.x.shape, dataset.test.x.max()) == ((1, 1, 4, 6), 128)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set/{}", "test_set/{}"),
        ("Train Images/{}", "Validation Images/{}"),
        ("trainData/{}", "testData/{}"),
        ("trainset/{}", "devset/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("archive/train2019/{}", "archive/val2019/{}"),
        ("pictures/{}", "holdout/{}"),
        ("{}/train", "{}/test"),
    ],
)
def test_a_pair_of_training_and_test_folders_is_not_two_classes(tmp_path, train, test):
    for name in "cat", "dog":
        paint(tmp_path / train.format(name), 3, 10, "L")
        paint(tmp_path / test.format(name), 2, 20, "L")
    dataset = load(tmp_path)
    assert dataset.class_names == ("cat", "dog")
    assert dataset.train.x[:, 0, 0, 0].tolist() == [10] * 6
    assert dataset.test.x[:, 0, 0, 0].tolist() == [20] * 4


def test_a_class_may_be_called_train_but_a_pair_needs_classes(tmp_path):
    for name in "a/bus", "a/train", "b/train_set", "b/test_set":
        paint(tmp_path / name, 5, 0)
    assert load(tmp_path / "a").class_names == ("bus", "train")
    with pytest.raises(SplitbedError, match="are a training and a test set"):
        load(tmp_path / "b")


def stored(folder, save):
    """The training samples of two classes that hold copies of one file."""
    for name in "ab":
        (folder / name).mkdir()
        for index in range(2):
            save(folder / name / f"{index}.png")
    return load(folder).train.batch(slice(None))[0]


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("ink", [0, 255])
def test_content_in_the_alpha_channel_is_kept(tmp_path, mode, ink):
    pixels = np.full((4, 4, 4), ink, np.uint8)
    pixels[..., 3] = 255 * np.eye(4)
    x = stored(tmp_path, Image.fromarray(pixels).convert(mode).save)
    assert (x == (np.eye(4) if ink else 1 - np.eye(4))).all()


@pytest.mark.parametrize("low", [0, 40_000])
def test_sixteen_bit_greys_with_a_narrow_range_keep_their_levels(tmp_path, low):
    levels = np.arange(16, dtype=np.uint16).reshape(4, 4)
    x = stored(tmp_path, Image.fromarray(low + 3 * levels).save)
    assert x[0, 0] == pytest.approx(levels / 15)
    assert load(tmp_path, image_size=2).train.x.std() > 0.1


def test_sixteen_bit_colours_with_a_low_range_keep_their_levels(tmp_path):
    levels = np.arange(12).reshape(2, 2, 3)
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", 2, 2, 16, 2, 0, 0, 0),
        b"IDAT": zlib.compress(b"".join(b"\0" + (30 * r).astype(">u2").tobytes() for r in levels)),
        b"IEND": b"",
    }
    png = b"\x89PNG\r\n\x1a\n" + b"".join(
        len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)
        for kind, body in chunks.items()
    )
    x = stored(tmp_path, lambda file: file.write_bytes(png))
    assert x[0] == pytest.approx(levels.transpose(2, 0, 1) / 11)


def test_unequal_sizes_need_a_size_and_a_broken_image_is_named(tmp_path):
    paint(tmp_path / "a", 3, 0)
    paint(tmp_path / "b", 3, 0, size=(9, 9))
    with pytest.raises(SplitbedError, match=r"is 6x4 but .* is 9x9; set data.image_size"):
        load(tmp_path)
    assert load(tmp_path, image_size=5).train.x.shape == (4, 3, 5, 5)
    (tmp_path / "b" / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(SplitbedError, match=r"broken.jpg is not a readable image"):
        load(tmp_path, image_size=5)


def test_a_changed_file_is_not_served_from_the_cache(tmp_path):
    for colour in 10, 20:
        for name in "ab":
            paint(tmp_path / name, 3, colour, "L")
        assert load(tmp_path).train.x.max() == colour


def test_a_users_function_is_called_once_for_the_whole_testbed(live, tmp_path):
    calls = tmp_path / "calls"
    data = {"name": f"{FACTORIES}:stripes", "arguments": {"log": str(calls)}}
    run = live(rounds=2, data=data)
    assert calls.read_text() == "called\n"
    assert_trained_as_plain_pytorch(run)


def test_token_ids_train_the_transformer(live):
    train = {"optimizer": "adam", "lr": 0.003}
    model = {"name": "transformer", "layers": 2, "width": 16}
    run = live(rounds=20, data=f"{FACTORIES}:sentences", model=model, train=train)
    assert run.summary["accuracy"] > 0.9


def test_samples_of_unequal_shapes_are_refused(live):
    with pytest.raises(SplitbedError, match="resize or pad"):
        live(data=f"{FACTORIES}:ragged")


def test_decoded_data_is_mapped_from_the_cache_and_so_shared(tmp_path):
    for name in "ab":
        paint(tmp_path / name, 3, 7)
    address = load(tmp_path, image_size=64).train.x
    spans = {m.addr: m.path for m in psutil.Process().memory_maps(grouped=False) if "s" in m.perms}
    starts = np.array([int(span.partition("-")[0], 16) for span in spans])
    assert list(spans.values())[np.abs(starts - address.ctypes.data).argmin()].endswith(
        "x_train.npy"
    )


def test_fifty_samples_over_twenty_devices_train_under_batchnorm(local):
    data = {"name": f"{FACTORIES}:stripes", "partition": "dirichlet", "alpha": 0.01}
    model = f"{FACTORIES.parent}/nets.py:awkward"
    run = local(rounds=2, data=data, model=model, devices={"count": 20}, train={"lr": 0.01})
    assert sum(device["samples"] for device in run.rounds[0]["devices"]) == 50
    assert_trained_as_plain_pytorch(run)
