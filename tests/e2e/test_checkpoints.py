"""What dynd makes of a checkpoint: one clear line if it is bad, and no mapping of it left if it is good."""

import json
import math
import struct
from pathlib import Path

import pytest
from harness import PATIENCE_S
from tiny_checkpoints import write_tiny

SHARD = "model-00002-of-00003.safetensors"


@pytest.fixture
def folder(tmp_path):
    return write_tiny("f32-sharded-group5", tmp_path)


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def refusal(daemon):
    assert daemon.process.wait(PATIENCE_S) == 1
    assert not daemon.socket.exists()
    return daemon.log().splitlines()[-1]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: (folder / "config.json").unlink(), "config.json: No such file"),
        (lambda folder: (folder / SHARD).unlink(), f"{SHARD}: No such file"),
        (lambda folder: (folder / SHARD).write_bytes((folder / SHARD).read_bytes()[:-1]), f"{SHARD} is truncated"),
        (lambda folder: change_config(folder, architectures=["GPT2LMHeadModel"]), "GPT2LMHeadModel"),
        (lambda folder: change_config(folder, num_hidden_layers=3), "lacks the tensor model.layers.2"),
    ],
)
def test_a_bad_checkpoint_stops_dynd(start_daemon, folder, spoil, cause):
    spoil(folder)
    assert cause in refusal(start_daemon("--model", folder, ready=False))


@pytest.mark.parametrize("block_size", [8, 24, 272])
def test_a_block_size_that_devices_lack_stops_dynd(start_daemon, folder, block_size):
    assert str(block_size) in refusal(start_daemon("--model", folder, "--block-size", block_size, ready=False))


def test_no_checkpoint_stays_mapped(start_daemon, folder):
    pid = start_daemon("--model", folder, "--device", "cpu").worker()["pid"]
    assert str(folder) not in Path(f"/proc/{pid}/maps").read_text()


def test_nan_in_a_tokens_embedding_fails_only_the_requests_that_use_it(start_daemon, folder):
    name = "model.embed_tokens.weight"
    path = folder / json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"][name]
    data = bytearray(path.read_bytes())
    header_end = 8 + struct.unpack_from("<Q", data)[0]
    struct.pack_into("<f", data, header_end + json.loads(data[8:header_end])[name]["data_offsets"][0], math.nan)
    path.write_bytes(data)

    daemon = start_daemon("--model", folder, "--device", "cpu", "--kv-cache-tokens", 128)
    sound = {"tokens": [7] * 35, "temperature": 0, "max_tokens": 5, "logprobs": True}
    alone = daemon.batch([sound])[0]
    failed, beside = daemon.batch([{**sound, "tokens": [0] * 70}, sound])
    recycling = daemon.batch([{**sound, "tenant": "another"}])[0]
    assert "not finite" in failed["error"]
    assert alone["logprobs"] == beside["logprobs"] == recycling["logprobs"]


def test_echo_needs_only_a_tokenizer(start_daemon, folder):
    for path in folder.iterdir():
        if path.name != "tokenizer.json":
            path.unlink()
    daemon = start_daemon("--model", folder, "--device", "echo")
    echoed, refused = daemon.batch([{"tokens": [3, 255, 4], "max_tokens": 7}, {"tokens": [256]}])
    assert echoed["tokens"] == [3, 255, 4, 3, 255, 4, 3]
    assert "256" in refused["error"]
