import pytest
import torch
from safetensors.torch import save_file

from segtool import load
from segtool.errors import SegtoolError
from segtool.storage.container import Format, read_container, write_container
from segtool.storage.model_file import MODEL, save


def test_a_model_comes_back_from_its_folder_or_file(model_file):
    model, x = load(model_file.parent), torch.rand(1, 3, 9, 9)
    save(model, model_file.with_name("copy"))
    assert model_file.with_name("copy").read_bytes() == model_file.read_bytes()
    assert not model.training
    torch.testing.assert_close(load(model_file, backend="torch")(x), model(x))


def test_any_damage_is_refused(model_file):
    whole = model_file.read_bytes()
    for at in range(0, len(whole), 97):
        flipped = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
        for damaged in whole[:at], flipped:
            model_file.write_bytes(damaged)
            with pytest.raises(SegtoolError, match=r"model\.safetensors"):
                load(model_file)


def test_other_kinds_of_file_are_named(model_file):
    header, tensors, _ = read_container(model_file, MODEL)
    huge = {"config": {"model": {"encoder": [[4096] * 16], "decoder": [[]]}}}
    for format, label, weights, message in [
        (Format("model", (None,) * 98), header, tensors, "upgrade segtool"),
        (Format("code"), header, tensors, "is a code file, not a model file"),
        (MODEL, header, {}, "do not fit its config"),
        (MODEL, huge, {}, "the limit is"),
    ]:
        write_container(model_file, format, label, weights)
        with pytest.raises(SegtoolError, match=message):
            load(model_file)
    save_file(tensors, model_file)
    with pytest.raises(SegtoolError, match="not a segtool model"):
        load(model_file)


def test_saving_replaces_a_model_and_nothing_else(model_file):
    model, notes = load(model_file), model_file.with_name("notes.txt")
    model.decoder["out"].conv.bias.data += 1
    save(model, model_file.parent)
    torch.testing.assert_close(load(model_file).state_dict(), model.state_dict())
    notes.write_text("mine")
    with pytest.raises(SegtoolError, match="not a model"):
        save(model, notes)
