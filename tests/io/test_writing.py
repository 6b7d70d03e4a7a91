"""Whatever writes a file keeps what it must not replace."""

import json
import os
import pickle
import stat
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest

import mpsgraph as mg
import mpsgraph.onnx
import onnx
from mpsgraph._cli import main
from mpsgraph._io import atomic

NOBODY = 65534
needs_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can act as another user")


def model():
    g = mg.Graph()
    x, i = g.placeholder((2,), name="x"), g.placeholder((), mg.int64, name="i")
    return g, g.compile([x, i], (x * g.variable([1.0, 2.0]))[i], device="cpu")


def command(*arguments):
    if main([*map(str, arguments)]):
        raise OSError


@pytest.fixture(params=["save", "save_variables", "run", "show"])
def write(request, tmp_path):
    """Each of our ways to write a file."""
    g, exe = model()
    exe.save(saved := tmp_path / "model")
    np.savez(inputs := tmp_path / "inputs.npz", x=np.ones(2, np.float32), i=1)
    return {
        "save": exe.save,
        "save_variables": g.save_variables,
        "run": lambda path: command("run", saved, inputs, "--device=cpu", "-o", path),
        "show": lambda path: command("show", saved, "--format=text", "-o", path),
    }[request.param]


def test_a_failed_write_keeps_the_old_file(write, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "out.npy").write_text("old")
    before = sorted(tmp_path.iterdir())
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError):
        write(path)
    assert path.read_text() == "old" and sorted(tmp_path.iterdir()) == before


def test_a_pipe_is_written_into(write, tmp_path):
    write(tmp_path / "file.npy")
    os.mkfifo(pipe := tmp_path / "pipe.npy")
    received = []
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()))
    reader.start()
    write(pipe)
    reader.join()
    assert stat.S_ISFIFO(pipe.stat().st_mode) and received == [(tmp_path / "file.npy").read_bytes()]


def test_a_model_loads_from_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=model()[1].save, args=[pipe]).start()
    assert mg.load(pipe, "cpu")([3, 4], 1).item() == 8


@needs_root
def test_the_owner_stays(write, tmp_path):
    (path := tmp_path / "out.npy").touch(0o640)
    os.chown(path, NOBODY, NOBODY)
    write(path)
    after = path.stat()
    assert (after.st_uid, after.st_gid, after.st_mode & 0o777) == (NOBODY, NOBODY, 0o640)
    assert after.st_size > 0


@needs_root
@pytest.mark.parametrize(("owner", "mode"), [(NOBODY, 0o444), (0, 0o666)])
def test_a_read_only_file_or_another_users_is_kept(owner, mode):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        (path := Path(folder, "best")).write_text("old")
        os.chown(path, owner, 0)
        path.chmod(mode)
        os.seteuid(NOBODY)
        try:
            with pytest.raises(PermissionError, match="best"), atomic.writing(path) as file:
                file.write(b"new")
        finally:
            os.seteuid(0)
        assert path.read_text() == "old" and os.listdir(folder) == ["best"]


def test_a_command_keeps_its_own_inputs(tmp_path, capsys):
    model()[1].save(saved := tmp_path / "model")
    np.savez(inputs := tmp_path / "inputs.npz", x=np.ones(2, np.float32), i=1)
    (link := tmp_path / "link.npz").symlink_to(inputs)
    before = saved.read_bytes(), inputs.read_bytes()
    for arguments in (
        ("run", saved, inputs, "-o", link),
        ("show", saved, "--format=text", "-o", saved),
    ):
        assert main([*map(str, arguments)]) != 0
        assert "also an input" in capsys.readouterr().err
    assert (saved.read_bytes(), inputs.read_bytes()) == before


def test_a_command_keeps_the_external_data_of_its_model(tmp_path, capsys):
    proto = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 18]> m () => (float[2] y) { y = Neg(w) }'
    )
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(2, np.float32), "w"))
    path, data = tmp_path / "model.onnx", tmp_path / "w.npy"
    onnx.save(proto, path, save_as_external_data=True, location=data.name, size_threshold=0)
    before = data.read_bytes()
    for arguments in (("run", path), ("show", path, "--format=text")):
        assert main([*map(str, arguments), "-o", str(data)]) != 0
        assert "also an input" in capsys.readouterr().err
    assert data.read_bytes() == before


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it shares the descriptor's position")
def test_a_second_save_to_a_descriptor_replaces_the_first():
    with tempfile.TemporaryFile() as file:
        for _ in range(2):
            model()[1].save(path := f"/dev/fd/{file.fileno()}")
        assert mg.load(path, "cpu")([3, 4], 1).item() == 8


def test_an_export_keeps_a_folder_that_is_no_package(device, tmp_path):
    if device != "metal":
        pytest.skip("only Metal exports")
    (notes := tmp_path / "model.mpsgraphpackage" / "notes.txt").parent.mkdir()
    notes.write_text("notes")
    with pytest.raises(FileExistsError, match="not a package"):
        model()[1].export(tmp_path / "model")
    assert notes.read_text() == "notes"


def test_a_file_has_no_folder_of_its_author(tmp_path):
    g = mg.Graph()
    x = g.placeholder((2,))
    exe = g.compile([x], mg.fori_loop(0, 2, lambda i, v: mg.sin(v), x), device="cpu")
    exe.save(tmp_path / "model")
    for data in ((tmp_path / "model").read_bytes(), pickle.dumps(exe)):
        assert b"test_writing.py:" in data and os.path.dirname(__file__).encode() not in data


def test_an_export_keeps_other_files_and_has_no_folder_of_its_author(device, tmp_path):
    if device != "metal":
        pytest.skip("only Metal exports")
    exe = model()[1]
    (tmp_path / "config.json").write_text('{"layers": 12}')
    (tmp_path / "notes.mpsgraphpackage").write_text("notes")
    for name in ("config", "notes"):
        with pytest.raises(FileExistsError, match=name):
            exe.export(tmp_path / name)
    assert sorted(path.read_text() for path in tmp_path.iterdir()) == ["notes", '{"layers": 12}']
    for _ in range(2):
        description = exe.export(tmp_path / "model").with_suffix(".json").read_text()
    assert "(test_writing.py:" in json.loads(description)["faults"][0]


def test_a_git_lfs_pointer_is_named(g, tmp_path, capsys):
    pointer = tmp_path / "model.onnx"
    pointer.write_text(
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    )
    for read in (mg.load, g.load_variables, mpsgraph.onnx.load):
        with pytest.raises(ValueError, match="Git LFS pointer"):
            read(pointer)
    model()[1].save(tmp_path / "model")
    for arguments in (["show", pointer], ["run", tmp_path / "model", pointer]):
        assert main([*map(str, arguments)]) != 0
        assert "Git LFS pointer" in capsys.readouterr().err


@pytest.mark.parametrize("make", ["placeholder", "variable", "constant"])
def test_a_name_that_no_file_can_hold_is_refused(g, make):
    with pytest.raises(ValueError, match="not valid Unicode"):
        getattr(g, make)((1,), name=os.fsdecode(b"caf\xe9"))
