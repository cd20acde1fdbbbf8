"""The speed of `tokenizers` on the work of text_bench: tokenizers_bench.py MODEL_FOLDER TEXT_FILE"""

import sys
import timeit
from functools import partial
from pathlib import Path

from tokenizers import Tokenizer


def main() -> None:
    load = partial(Tokenizer.from_file, f"{sys.argv[1]}/tokenizer.json")
    print(f"load: {min(timeit.repeat(load, number=1, repeat=3)) * 1000:.0f} ms")
    tokenizer = load()
    texts = {"text": Path(sys.argv[2]).read_text()} | {f"only {byte!r}": byte * (1 << 20) for byte in "a 7"}
    for name, text in texts.items():
        # Its quickest call, which keeps no offsets.
        seconds = min(timeit.repeat(partial(tokenizer.encode_batch_fast, [text]), number=1, repeat=3))
        print(f"{name}: {len(text.encode()) / seconds / 1e6:.1f} MB/s")


if __name__ == "__main__":
    main()
