"""Damage is noticed in files that were partly zeroed, as a failing disk or copy leaves them."""

import hashlib
import shutil

import huggingface_hub.constants
import pytest
from rich.console import Console

import vqalab
from tests.lab import SAN, accuracies, write_backbone
from vqalab import InputError
from vqalab.api import studies
from vqalab.store import integrity


@pytest.fixture
def san(lab):
    lab.add(f"variants: {{san: {{model: {SAN}}}}}")
    return lab


def zero_in_part(file):
    content = bytearray(file.read_bytes())
    start, end = len(content) // 2, len(content) * 3 // 4
    content[start:end] = bytes(end - start)
    assert content != file.read_bytes()
    file.write_bytes(content)
    return file


def stored_files(lab, pattern):
    return sorted(lab.workspace.glob(f"stages/{pattern}"))


def test_a_run_computes_damaged_inputs_again_and_gives_the_right_numbers(ray_running, san):
    expected = accuracies(san.twin().results("seeds=[0, 1]"))
    san.compute()
    for folder in stored_files(san, "predict/*") + stored_files(san, "score/*"):
        shutil.rmtree(folder)
    patterns = ("features/*/*/features.npy", "san/*/weights.safetensors", "split/*/test.parquet")
    damaged = [zero_in_part(file) for pattern in patterns for file in stored_files(san, pattern)]
    with (
        studies.leased_workspace(san.workspace) as workspace,
        (console := Console(width=500)).capture() as output,
    ):
        results = studies.run_in(
            workspace, studies.load_study(san.study, ["seeds=[0, 1]"]), None, console
        )
    assert accuracies(results) == expected
    assert all(f"{file} is damaged" in output.get() for file in damaged)


@pytest.mark.parametrize("command", ["report", "export"])
def test_a_command_that_cannot_compute_names_the_file_and_a_run_then_mends_it(san, command):
    expected = accuracies(san.results())
    pattern = "score/*/scores.parquet" if command == "report" else "san/*/weights.safetensors"
    files = [zero_in_part(file) for file in stored_files(san, pattern)]
    with pytest.raises(InputError, match=f"({'|'.join(map(str, files))}): damaged"):
        if command == "report":
            studies.report(san.study, workspace=san.workspace)
        vqalab.export(san.study, "san", san.folder / "bundle", workspace=san.workspace)
    assert san.plan().runnable() and not (san.folder / "bundle").exists()
    if command == "export":
        assert accuracies(san.results()) == expected


def test_a_damaged_bundle_is_refused(bundles, tmp_path):
    copy = shutil.copytree(bundles / "san", tmp_path / "san")
    file = zero_in_part(next(copy.glob("parts/*/weights.safetensors")))
    with pytest.raises(InputError, match=f"{file.parent}: .*weights.safetensors is damaged"):
        vqalab.load(copy)


def test_damaged_weights_in_the_hubs_cache_are_named(san, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(san.folder / "hub"))
    repository = san.folder / "hub" / "models--someone--tiny"
    write_backbone(snapshot := repository / "snapshots" / ("a" * 40))
    link = snapshot / "model.safetensors"
    blob = link.rename(repository / hashlib.sha256(link.read_bytes()).hexdigest())
    link.symlink_to(zero_in_part(blob))
    with pytest.raises(InputError, match=f"{blob} is damaged"):
        san.plan(f"features.backbone=someone/tiny@{'a' * 40}")


def test_a_large_file_is_read_once_by_all_processes_until_it_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("VQALAB_CACHE", str(tmp_path))
    monkeypatch.setattr(integrity, "_SETTLED_AFTER_NS", 0)
    monkeypatch.setattr(integrity, "_LARGE_BYTES", 10)
    (file := tmp_path / "large").write_bytes(b"x" * 100)
    expected, reads = integrity.checksum(file), []

    def counting_checksum(path):
        reads.append(path)
        return integrity.checksum(path)

    for _ in range(2):
        integrity._is_intact.cache_clear()  # This stands for a new process.
        assert integrity.is_intact(file, expected, counting_checksum)
    assert len(reads) == 1
    stamp = file.stat().st_ctime_ns
    while file.stat().st_ctime_ns == stamp:
        file.write_bytes(bytes(100))
    assert not integrity.is_intact(file, expected, counting_checksum)
