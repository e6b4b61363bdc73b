"""Public datasets, in the forms that their users have them."""

import functools
import gzip
import hashlib
import http.server
import os
import pickle
import shutil
import tarfile
import threading

import numpy as np
import pytest

from harness import assert_trained_as_plain_pytorch
from splitcore.config.data import DataConfig
from splitcore.data import download, image_io, loader
from splitcore.errors import SplitbedError
from splitcore.usercode import UserFiles


def load(name, path=None, say=lambda _: None, **keys):
    data = DataConfig(name=name, path=path and str(path), **keys)
    return loader.load(data, loader.fingerprint(data), UserFiles({}), say)


def test_mnist_reads_alike_gzipped_and_as_torchvision_leaves_it(datasets, tmp_path):
    (raw := tmp_path / "MNIST" / "raw").mkdir(parents=True)
    for file in (datasets / "mnist").glob("*.gz"):
        (raw / file.stem).write_bytes(gzip.decompress(file.read_bytes()))
    packed, plain = load("mnist", datasets / "mnist"), load("mnist", tmp_path)
    assert packed.digest == plain.digest
    assert (packed.train.x.shape, len(packed.test)) == ((60_000, 1, 28, 28), 10_000)
    assert packed.train.y[:5].tolist() == [5, 0, 4, 1, 9]
    assert packed.train.batch(slice(None))[0].mean() == pytest.approx(0.1307, abs=1e-4)
    with pytest.raises(SplitbedError, match="not a folder with train-images"):
        load("fashion-mnist", tmp_path)


def pack(folder, archive):
    with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
        tar.add(folder, folder.name)
    return archive


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar_reads_alike_as_binary_pickles_and_archives(datasets, tmp_path, protocol):
    for kind in "bin", "py":
        (tmp_path / kind / f"cifar-10-batches-{kind}").mkdir(parents=True)
    for file in (datasets / "cifar10" / "cifar-10-batches-bin").glob("*.bin"):
        records = np.fromfile(file, np.uint8).reshape(-1, 3073)[:50]
        records.tofile(tmp_path / "bin" / "cifar-10-batches-bin" / file.name)
        batch = {b"data": records[:, 1:].copy(), b"labels": records[:, 0].tolist()}
        (tmp_path / "py/cifar-10-batches-py" / file.stem).write_bytes(pickle.dumps(batch, protocol))
    places = [tmp_path / "bin", tmp_path / "py"]
    places += [pack(next(p.iterdir()), p.with_suffix(".tar.gz")) for p in places]
    assert len({load("cifar10", place).digest for place in places}) == 1


def test_cifar_has_its_known_colours(datasets):
    dataset = load("cifar10", datasets / "cifar10")
    means = dataset.train.batch(slice(None))[0].mean((0, 2, 3), dtype=np.float64)
    assert means == pytest.approx([0.491, 0.482, 0.447], abs=0.005)
    assert dataset.class_names[:2] == ("airplane", "automobile")


def test_no_code_runs_from_a_pickled_batch(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for name in [f"data_batch_{n}" for n in range(1, 6)] + ["test_batch"]:
        (tmp_path / name).write_bytes(pickle.dumps({b"data": Trap()}))
    with pytest.raises(SplitbedError, match=r"asks to run \w+.mkdir"):
        load("cifar10", tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kept", [0, 0.5, 0.9999999])
def test_a_truncated_archive_is_named(datasets, tmp_path, kept):
    shutil.copytree(datasets / "mnist", tmp_path / "mnist")
    (few := tmp_path / "cifar").mkdir()
    for file in (datasets / "cifar10" / "cifar-10-batches-bin").glob("*.bin"):
        (few / file.name).write_bytes(file.read_bytes()[: 3073 * 20])
    archive = pack(few, tmp_path / "c.tar.gz")
    for name, path, file in [
        ("mnist", tmp_path / "mnist", tmp_path / "mnist" / "train-labels-idx1-ubyte.gz"),
        ("cifar10", archive, archive),
    ]:
        file.chmod(0o644)
        os.truncate(file, int(kept * file.stat().st_size))
        with pytest.raises(SplitbedError, match=f"{file.name} is cut short"):
            load(name, path)


@pytest.fixture
def mirror(datasets, tmp_path, monkeypatch):
    """A local server of the datasets' folder. Yields the paths that it is asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    handler = functools.partial(Handler, directory=datasets)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setenv("SPLITBED_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        yield asked
        server.shutdown()


def test_a_download_shows_progress_and_happens_once(datasets, mirror, monkeypatch):
    sums = {f.name: hashlib.md5(f.read_bytes()).hexdigest() for f in datasets.glob("mnist/*.gz")}
    monkeypatch.setitem(download.OFFICIAL, "mnist", ("", sums))
    said = []
    assert load("mnist", say=said.append).digest == load("mnist", datasets / "mnist").digest
    assert sum("downloading train-images" in line for line in said) > 10
    assert len(load("mnist").train) == 60_000
    assert len(mirror) == 4


def test_a_download_that_is_wrong_or_missing_is_refused_and_not_kept(mirror, tmp_path, monkeypatch):
    monkeypatch.setitem(download.OFFICIAL, "mnist", ("", {"t10k-labels-idx1-ubyte.gz": "0" * 32}))
    for name, complaint in ("mnist", "its checksum is wrong"), ("fashion-mnist", "404"):
        with pytest.raises(SplitbedError, match=f"cannot download .*{complaint}.*set data.path"):
            load(name)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_ham10000_keeps_lesions_whole_and_counts_rows_with_no_image(datasets):
    folder = datasets / "ham10000"
    rows = [line.split(",") for line in (folder / "HAM10000_metadata.csv").read_text().split("\n")]
    present = {file.stem for file in folder.rglob("*.jpg")}
    rows = sorted((row for row in rows[1:] if row[1:] and row[1] in present), key=lambda r: r[1])
    dataset = load("ham10000", folder, image_size=16)
    assert dataset.notes == (
        f"{10_015 - len(rows):,} of the 10,015 rows of HAM10000_metadata.csv have no image",
    )

    images = {file.stem: file for file in folder.rglob("*.jpg")}
    pixels = image_io.decode([images[row[1]] for row in rows], 16, lambda _: None)
    row_of = {image.tobytes(): row for image, row in zip(pixels, rows, strict=True)}
    train, test = ([row_of[x.tobytes()] for x in part.x] for part in (dataset.train, dataset.test))
    assert len(train) + len(test) == len(rows)
    assert not {row[0] for row in train} & {row[0] for row in test}
    assert [row[2] for row in test] == [dataset.class_names[label] for label in dataset.test.y]
    assert len(set(dataset.test.y)) == 7


def test_ham10000_reads_alike_from_kaggle_and_from_dataverse(datasets, tmp_path):
    table = (datasets / "ham10000" / "HAM10000_metadata.csv").read_text()
    quoted = "\n".join(
        "\t".join(f'"{c}"' for c in [*r.split(","), "x"]) for r in table.splitlines()
    )
    layouts = {
        "HAM10000_metadata.csv": (table, ["HAM10000_images_part_1", "ham10000_images_part_1"]),
        "HAM10000_metadata.tab": (quoted, ["my images/unzipped"]),
        "HAM10000_metadata": ("\ufeff" + table.replace("\n", "\r\n"), ["."]),
    }
    digests = set()
    for name, (text, folders) in layouts.items():
        for folder in folders:
            (target := tmp_path / name / folder).mkdir(parents=True, exist_ok=True)
            for image in sorted((datasets / "ham10000").rglob("*.jpg"))[:60]:
                shutil.copy(image, target)
        (tmp_path / name / name).write_text(text)
        digests.add(load("ham10000", tmp_path / name).digest)
    assert len(digests) == 1


def test_real_data_trains_through_the_services_and_reports_what_it_left_out(datasets, live):
    data = {"name": "ham10000", "path": str(datasets / "ham10000"), "image_size": 16}
    run = live(rounds=2, data=data | {"partition": "dirichlet"})
    assert "have no image" in run.summary["data"]["left_out"][0]
    assert run.summary["majority_accuracy"] == pytest.approx(0.67, abs=0.03)
    assert_trained_as_plain_pytorch(run)
