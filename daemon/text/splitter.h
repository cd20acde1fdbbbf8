// One stage of a pre-tokenizer: a regular expression that cuts text into words.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace dyn {

struct SplitRule {
  std::string pattern;        // As in tokenizer.json, where the syntax is Oniguruma's.
  bool keep_gaps = true;      // The text between matches makes words too.
  bool prefix_space = false;  // Text that does not start with a space gets one.
};

class Splitter {
 public:
  // Throws an Error for syntax that PCRE2 would read differently.
  explicit Splitter(const SplitRule& rule);

  // Thread-safe. The text must be valid UTF-8. A word lasts only for its call.
  void split(std::string_view text, const std::function<void(std::string_view)>& on_word) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
  bool keep_gaps_;
  bool prefix_space_;
};

}  // namespace dyn
