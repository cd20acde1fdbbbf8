"""Tiny Llama checkpoints of awkward shapes, written from a seed with the standard library alone.

tests/references/make_logprobs.py runs transformers on the very same files.
"""

import json
import math
import random
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

VOCABULARY = 301  # odd, and more than the tokenizer has


@dataclass(frozen=True)
class Tiny:
    dtype: str
    hidden: int
    mlp: int
    q_heads: int
    kv_heads: int
    head_dim: int
    tied: bool = False
    shards: int = 1
    layers: int = 2
    config: dict[str, Any] = field(default_factory=dict)


LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}

TINY = {
    "bf16-tied-group1": Tiny("BF16", hidden=64, mlp=96, q_heads=4, kv_heads=4, head_dim=16, tied=True, layers=3),
    "f16-group3-linear": Tiny(
        "F16", 78, 101, q_heads=6, kv_heads=2, head_dim=24, config={"rope_scaling": {"type": "linear", "factor": 4.0}}
    ),
    "f32-sharded-group5": Tiny("F32", 55, 77, q_heads=5, kv_heads=1, head_dim=10, shards=3, config={"rope_theta": 500}),
    "bf16-group7-llama3": Tiny(
        "BF16", 84, 130, q_heads=7, kv_heads=1, head_dim=64, config={"rope_theta": 5e5, "rope_scaling": LLAMA3_ROPE}
    ),
    "f16-tied-rope-parameters": Tiny(
        "F16", 40, 50, 2, 1, head_dim=128, tied=True, config={"rope_parameters": {**LLAMA3_ROPE, "rope_theta": 2e4}}
    ),
}


def random_tokens(seed: int | str, count: int, vocabulary: int = VOCABULARY) -> list[int]:
    source = random.Random(seed)  # only random() is promised to stay the same across versions of Python
    return [int(source.random() * vocabulary) for _ in range(count)]


def write_tiny(name: str, folder: Path) -> Path:
    """Writes TINY[name] as a Hugging Face folder."""
    tiny = TINY[name]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(_config(tiny)))
    (folder / "tokenizer.json").write_text(json.dumps(_byte_tokenizer()))

    source = random.Random(name)
    tensors = [(key, shape, _encode(_values(key, shape, source), tiny.dtype)) for key, shape in _shapes(tiny).items()]
    if tiny.shards == 1:
        _write_safetensors(folder / "model.safetensors", tiny.dtype, tensors)
        return folder
    weight_map: dict[str, str] = {}
    for shard in range(tiny.shards):
        file = f"model-{shard + 1:05}-of-{tiny.shards:05}.safetensors"
        _write_safetensors(folder / file, tiny.dtype, tensors[shard :: tiny.shards])
        weight_map |= {key: file for key, _, _ in tensors[shard :: tiny.shards]}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    return folder


def _config(tiny: Tiny) -> dict[str, Any]:
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": VOCABULARY,
        "hidden_size": tiny.hidden,
        "intermediate_size": tiny.mlp,
        "num_hidden_layers": tiny.layers,
        "num_attention_heads": tiny.q_heads,
        "num_key_value_heads": tiny.kv_heads,
        "head_dim": tiny.head_dim,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": tiny.tied,
        "eos_token_id": None,
        **tiny.config,
    }


def _byte_tokenizer() -> dict[str, Any]:
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    letters = [*printable, *range(0x100, 0x200 - len(printable))]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    model = {"type": "BPE", "vocab": {chr(letter): i for i, letter in enumerate(letters)}, "merges": []}
    return {"added_tokens": [], "pre_tokenizer": byte_level, "decoder": byte_level, "model": model}


def _shapes(tiny: Tiny) -> dict[str, list[int]]:
    hidden, q, kv = tiny.hidden, tiny.q_heads * tiny.head_dim, tiny.kv_heads * tiny.head_dim
    layer = {
        "input_layernorm": [hidden],
        "self_attn.q_proj": [q, hidden],
        "self_attn.k_proj": [kv, hidden],
        "self_attn.v_proj": [kv, hidden],
        "self_attn.o_proj": [hidden, q],
        "post_attention_layernorm": [hidden],
        "mlp.gate_proj": [tiny.mlp, hidden],
        "mlp.up_proj": [tiny.mlp, hidden],
        "mlp.down_proj": [hidden, tiny.mlp],
    }
    shapes = {f"model.layers.{i}.{module}": shape for i in range(tiny.layers) for module, shape in layer.items()}
    shapes |= {"model.embed_tokens": [VOCABULARY, hidden], "model.norm": [hidden]}
    if not tiny.tied:
        shapes["lm_head"] = [VOCABULARY, hidden]
    return {f"{module}.weight": shape for module, shape in shapes.items()}


def _values(key: str, shape: list[int], source: random.Random) -> list[float]:
    if len(shape) == 1:
        return [0.5 + source.random() for _ in range(shape[0])]
    # A gain of 1 keeps a vector's size. More makes attention and the output peaked, so that a mistake shows.
    gain = 1.5 if any(part in key for part in ("q_proj", "k_proj", "embed_tokens", "lm_head")) else 1.0
    bound = gain * math.sqrt(3 / shape[1])
    return [(2 * source.random() - 1) * bound for _ in range(math.prod(shape))]


def _encode(values: list[float], dtype: str) -> bytes:
    data = struct.pack(f"<{len(values)}{'e' if dtype == 'F16' else 'f'}", *values)
    return memoryview(data).cast("H")[1::2].tobytes() if dtype == "BF16" else data


def _write_safetensors(path: Path, dtype: str, tensors: Iterable[tuple[str, list[int], bytes]]) -> None:
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    body = b""
    for key, shape, data in tensors:
        header[key] = {"dtype": dtype, "shape": shape, "data_offsets": [len(body), len(body) + len(data)]}
        body += data
    text = json.dumps(header).encode()  # not padded, so the tensors may be unaligned
    path.write_bytes(struct.pack("<Q", len(text)) + text + body)
