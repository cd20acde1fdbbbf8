"""Writes daemon/text/unicode_tables.h: where `tokenizers` sees Unicode otherwise than PCRE2 and utf8proc do.

It finds out by asking `tokenizers` about every character. Run it with Python 3.11, whose Unicode 14 is that of
PCRE2 10.42.
"""

import sys
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

HEADER = Path(__file__).parents[2] / "daemon/text/unicode_tables.h"
CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]


def categories() -> dict[str, str]:
    """The general category of each character, as the regular expressions of `tokenizers` see it."""
    text = "".join(CHARACTERS)
    found = {}
    for category in set(map(unicodedata.category, CHARACTERS)):
        runs = pre_tokenizers.Split(Regex(rf"\p{{{category}}}+"), "removed", invert=True).pre_tokenize_str(text)
        found.update({character: category for run, _ in runs for character in run})
    return found


def stand_ins(category_of: dict[str, str]) -> dict[str, str]:
    """For each new or changed character, the nearest earlier one like it, which is often of the same script too."""
    latest: dict[tuple[str, int], str] = {}
    kinds = {character: (category_of[character], len(character.encode())) for character in CHARACTERS}
    unchanged = {character for character in CHARACTERS if category_of[character] == unicodedata.category(character)}
    for character in sorted(unchanged, reverse=True):
        latest[kinds[character]] = character
    found = {}
    for character in CHARACTERS:
        if character in unchanged:
            latest[kinds[character]] = character
        else:
            found[character] = latest[kinds[character]]
    return found


def unknown_to_normalizer() -> set[str]:
    """Marks that it does not put in order, and composites that it does not take apart, with their parts."""
    nfd = normalizers.NFD()
    found: set[str] = set()
    for character in CHARACTERS:
        parts = unicodedata.normalize("NFD", character)
        probe = f"\u0345{character}\u0334"  # Between marks of the highest and the lowest class.
        if parts != character and nfd.normalize_str(character) != parts:
            found.update(character + parts)
        elif unicodedata.combining(character) and nfd.normalize_str(probe) != unicodedata.normalize("NFD", probe):
            found.add(character)
    return found


def other_word_characters(category_of: dict[str, str]) -> list[str]:
    """Symbols and format characters that count as part of a word, beside a `single_word` token."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.add_tokens([AddedToken("x", single_word=True)])
    return [c for c in CHARACTERS if category_of[c] in ("So", "Cf") and not tokenizer.encode("x" + c).ids]


def table(declaration: str, entries: Iterable[tuple[str, ...]]) -> str:
    """Entries are a character and its values. Neighbours with equal values become one range."""
    ranges: list[list[int]] = []
    for code, *values in sorted([*map(ord, entry)] for entry in entries):
        if ranges and ranges[-1][1:] == [code - 1, *values]:
            ranges[-1][1] = code
        else:
            ranges.append([code, code, *values])
    cells = ["{" + ", ".join(f"0x{number:05X}" for number in row) + "}," for row in ranges]
    across = 116 // (len(cells[0]) + 1)
    lines = ["    " + " ".join(cells[i : i + across]) for i in range(0, len(cells), across)]
    return "\n".join([f"constexpr {declaration}[] = {{", *lines, "};"])


def main() -> None:
    if unicodedata.unidata_version != "14.0.0":
        sys.exit("run this with Python 3.11")
    category_of = categories()
    HEADER.write_text(f"""\
// Ranges of characters for unicode.cpp, in order. Written by tests/references/{Path(__file__).name}.
#pragma once

#include <cstdint>

namespace dyn {{

struct Characters {{
  int32_t first;
  int32_t last;
}};

struct NewCharacters {{
  int32_t first;
  int32_t last;
  int32_t stand_in;
}};

// clang-format off
{table("NewCharacters kNewerThanPcre2", stand_ins(category_of).items())}

{table("Characters kNewerThanNormalizer", zip(unknown_to_normalizer()))}

{table("Characters kOtherWordCharacters", zip(other_word_characters(category_of)))}
// clang-format on

}}  // namespace dyn
""")


if __name__ == "__main__":
    main()
