"""Makes rope.json: some configurations, each with the RoPE frequencies that transformers computes from it.

    python tests/references/make_rope.py

It needs torch and transformers. tests/daemon/model/config_test.cpp reads the result.
"""

import copy
import json
from pathlib import Path
from typing import Any

from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
TRAINED = {"original_max_position_embeddings": 8192}

CONFIGS: list[dict[str, Any]] = [
    {"head_dim": 64},
    {"head_dim": 64, "rope_theta": 100000, "rope_scaling": None},
    {"head_dim": 80, "rope_parameters": {"rope_type": "default", "rope_theta": 130000.0}},
    {"head_dim": 96, "rope_scaling": {"type": "linear", "factor": 3.0}},
    {"head_dim": 128, "rope_theta": 500000.0, "rope_scaling": {**LLAMA3, **TRAINED, "factor": 8.0}},
    {"head_dim": 64, "rope_parameters": {**LLAMA3, **TRAINED, "factor": 32.0, "rope_theta": 500000.0}},
    {"head_dim": 32, "max_position_embeddings": 512, "rope_scaling": {**LLAMA3, "factor": 6.0}},
]


def main() -> None:
    lines = []
    for config in CONFIGS:
        frequencies = LlamaRotaryEmbedding(LlamaConfig(**copy.deepcopy(config))).inv_freq.tolist()
        lines.append(json.dumps({"config": config, "frequencies": [float(f"{value:.9g}") for value in frequencies]}))
    Path(__file__).with_name("rope.json").write_text('{"cases": [\n' + ",\n".join(lines) + "\n]}\n")


if __name__ == "__main__":
    main()
