"""Times dynd on the CPU beside its peers and the machine's limit, in turns, and prints a Markdown table.

usage: cpu_table.py MODEL_FOLDER [--peer NAME=URL ...] [dynd's flags]

It starts its own dynd. The peers must already serve the same model, and use no CPU while idle.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BUILD = Path(os.environ.get("DYN_BUILD", Path(__file__).resolve().parents[2] / "build"))
DYN = BUILD / "bin" / "dyn"
LIMITS = BUILD / "tests" / "bin" / "cpu_limits"


def run_json(*command: str | Path) -> Any:
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


@dataclass(frozen=True)
class Model:
    layer_weights: int
    head_weights: int
    attention_flops: int  # for one row and one position
    kv_bytes: int  # of one token

    @staticmethod
    def read(folder: Path) -> "Model":
        config = json.loads((folder / "config.json").read_text())
        hidden, layers, heads = config["hidden_size"], config["num_hidden_layers"], config["num_attention_heads"]
        head_dim = config.get("head_dim") or hidden // heads
        q, kv = heads * head_dim, config["num_key_value_heads"] * head_dim
        weights = hidden * (2 * q + 2 * kv + 3 * config["intermediate_size"])
        return Model(layers * weights, hidden * config["vocab_size"], 4 * layers * q, 4 * layers * kv)

    def least_seconds(self, work: dict[str, int], flops: float, bytes_per_s: float) -> float:
        """Counts only the products, attention and the bytes that must move; each takes the slower of its two costs."""
        requests, shared, own = work["requests"], work["shared_tokens"], work["prompt_tokens"]
        pairs = (shared**2 + requests * ((shared + own) ** 2 - shared**2)) / 2
        weights = self.layer_weights + self.head_weights
        prefill = 2 * self.layer_weights * (shared + requests * own) + self.attention_flops * pairs
        seconds = max(prefill / flops, 2 * weights / bytes_per_s)
        for length in range(own + 1, own + work["output_tokens"]):
            seconds += max(2 * weights * requests / flops, 2 * weights / bytes_per_s)
            seconds += max(
                self.attention_flops * requests * (shared + length) / flops,
                self.kv_bytes * (shared + requests * length) / bytes_per_s,
            )
        return seconds


@contextmanager
def dynd(folder: Path, flags: list[str]) -> Iterator[tuple[int, float]]:
    """Gives dynd's pid, and the seconds from its start to a first token."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DYN_SOCKET"] = f"{scratch}/dyn.sock"
        first_token: list[str | Path] = [DYN, "run", "--raw", "--max-tokens", "1", "Hello"]
        start = time.monotonic()
        command: list[str | Path] = [BUILD / "bin" / "dynd", "--model", folder, "--device", "cpu", *flags]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as daemon:
            try:
                while subprocess.run(first_token, capture_output=True).returncode != 0:
                    if daemon.poll() is not None:
                        sys.exit(f"dynd cannot serve {folder}")
                yield daemon.pid, time.monotonic() - start
            finally:
                daemon.terminate()


def resident_bytes(pid: int) -> int:
    """Of a process and all below it, counting a shared page once."""
    process = Path(f"/proc/{pid}")
    own = next(line for line in (process / "smaps_rollup").read_text().splitlines() if line.startswith("Pss:"))
    children = [int(child) for path in process.glob("task/*/children") for child in path.read_text().split()]
    return (int(own.split()[1]) << 10) + sum(map(resident_bytes, children))


def overhead_bytes(pid: int, model: Model, folder: Path) -> int:
    """What dynd holds beyond the weights and the KV, with its template helper started."""
    subprocess.run([DYN, "run", "--max-tokens", "1", "Hello"], check=True, capture_output=True)
    worker = run_json(DYN, "status", "--json")["workers"][0]
    kv = (worker["kv_blocks_in_use"] + worker["kv_blocks_cached"]) * worker["block_tokens"] * model.kv_bytes
    return int(resident_bytes(pid) - kv - sum(path.stat().st_size for path in folder.glob("*.safetensors")))


def bench(workload: str, flags: list[str], warmups: int) -> Any:
    return run_json(DYN, "bench", workload, "--json", "--runs", "1", "--warmups", str(warmups), *flags)


def measure(workload: str, model: Model, peers: dict[str, list[str]], runs: int) -> dict[str, list[float]]:
    """Tokens a second by server, and the limit: the higher of a reading before each of dyn's runs and one after."""
    rates = defaultdict(list)
    for run in range(runs):
        warmups = int(run == 0)
        before, ours, after = run_json(LIMITS), bench(workload, [], warmups), run_json(LIMITS)
        counted = ours["requests"] * ours[ours["counts"] + "_tokens"]
        rates["dyn"].append(ours["tokens_per_s"])
        rates["limit"].append(counted / min(model.least_seconds(ours, **machine) for machine in (before, after)))
        print(workload, before, f"dyn {ours['tokens_per_s']:.1f}", after, file=sys.stderr)
        for name, flags in peers.items():
            rates[name].append(bench(workload, flags, warmups)["tokens_per_s"])
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=URL")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--workloads", nargs="*", default=["prefill", "long", "one", "batch", "shared"])
    args, flags = parser.parse_known_args()
    model = Model.read(args.model)
    peers = {name: ["--url", url] for name, url in (peer.split("=", 1) for peer in args.peer)}

    starts = []
    for _ in range(5):
        with dynd(args.model, flags) as (_, seconds):
            starts.append(seconds)
    print(f"Start to first token: {statistics.median(starts):.2f} s ({min(starts):.2f} to {max(starts):.2f})\n")

    columns = ["dyn", "limit", *peers]
    print("| Workload |", " | ".join(columns), "| Share of the limit | Over the best peer |")
    print("|---" * (len(columns) + 3) + "|")
    with dynd(args.model, flags) as (pid, _):
        for workload in args.workloads:
            rates = measure(workload, model, peers, args.runs)
            median = {name: statistics.median(values) for name, values in rates.items()}
            share = statistics.median(ours / limit for ours, limit in zip(rates["dyn"], rates["limit"], strict=True))
            lead = f"{median['dyn'] / max(median[name] for name in peers):.2f}x" if peers else ""
            figures = " | ".join(f"{median[name]:,.1f}" for name in columns)
            print(f"| `{workload}` | {figures} | {share:.0%} | {lead} |", flush=True)
        print(f"\nMemory beyond the weights and the KV: {overhead_bytes(pid, model, args.model) / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
