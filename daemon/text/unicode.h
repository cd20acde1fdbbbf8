// Unicode as `tokenizers` sees it. Its regular expressions know Unicode 16 and its normalizer 9, where PCRE2 10.42
// knows 14 and utf8proc 15 or later. Text given to these functions must be valid UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace dyn {

// The text with each character that is too new for PCRE2 replaced by an older one of the same general category and
// length in bytes. Returns `text` itself if it has none, and otherwise a view of `storage`.
std::string_view with_stand_ins(std::string_view text, std::string& storage);

std::string to_nfc(std::string_view text);

// The text without the White_Space at one end.
std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

// Whether the character at one end is a letter, mark, digit or connector, like `\w`.
bool starts_with_word(std::string_view text);
bool ends_with_word(std::string_view text);

}  // namespace dyn
