"""The CPU's KV pool takes memory as it is used, and a bounded amount ahead of that."""

import os
from pathlib import Path

from harness import wait_until

MIB = 1 << 20
AHEAD = 48 * MIB
TOKEN_BYTES = 30 * 3 * 64 * 2 * 2  # layers, KV heads, head_dim, K and V, BF16


def test_the_pool_keeps_just_ahead_of_its_use(start_daemon, smol):
    daemon = start_daemon("--model", smol, "--device", "cpu", "--threads", 2, "--kv-cache-tokens", 16384)
    process = Path(f"/proc/{daemon.worker()['pid']}")
    (pool,) = (path for path in (process / "fd").iterdir() if "dyn-kv" in os.readlink(path))
    block_bytes = pool.stat().st_size // daemon.worker()["kv_blocks_total"]

    def settled_bytes():
        wait_until(lambda: "\nState:\tS" in (process / "status").read_text())
        return pool.stat().st_blocks * 512

    assert settled_bytes() <= AHEAD + 4 * MIB
    (result,) = daemon.batch([{"tokens": list(range(100, 1124)), "max_tokens": 1}])
    assert len(result["tokens"]) == 1
    used = 1024 // 16 * block_bytes
    assert 1024 * TOKEN_BYTES <= settled_bytes() <= used + AHEAD + 4 * MIB
