#include "daemon/text/tokenizer_json.h"

#include "daemon/base/error.h"
#include "daemon/base/file.h"

namespace dyn {
namespace {

// Sends the two tables to their lists, and all else to the library's builder of a tree.
class Parser {
 public:
  explicit Parser(TokenizerJson& result) : result_(result), tree_(result.rest, false) {}

  bool key(std::string& name) {
    if (table_ == Table::kNone) {
      if (depth_ == 1) in_model_ = name == "model";
      last_key_ = name;
      return tree_.key(name);
    }
    result_.vocabulary.push_back(name);
    return table_ == Table::kVocabulary;
  }

  bool number_unsigned(uint64_t number) {
    if (table_ == Table::kNone) return tree_.number_unsigned(number);
    result_.ids.push_back(number);
    return table_ == Table::kVocabulary;
  }

  bool string(std::string& text) {
    if (table_ == Table::kNone) return tree_.string(text);
    if (depth_ > kTableDepth) {  // Half of ["a", "b"].
      result_.merges.push_back(text);
      return true;
    }
    const std::string_view merge = text;  // "a b"
    const size_t space = merge.find(' ');
    result_.merges.push_back(merge.substr(0, space));
    result_.merges.push_back(merge.substr(space + 1));
    return table_ == Table::kMerges && space != std::string::npos;
  }

  bool start_object(size_t size) {
    return enter("vocab", Table::kVocabulary, [&] { tree_.start_object(size); });
  }
  bool start_array(size_t size) {
    return enter("merges", Table::kMerges, [&] { tree_.start_array(size); });
  }
  bool end_object() {
    return leave([&] { tree_.end_object(); });
  }
  bool end_array() {
    return leave([&] { tree_.end_array(); });
  }

  bool null() { return table_ == Table::kNone && tree_.null(); }
  bool boolean(bool value) { return table_ == Table::kNone && tree_.boolean(value); }
  bool number_integer(int64_t value) { return table_ == Table::kNone && tree_.number_integer(value); }
  bool number_float(double value, const std::string& text) {
    return table_ == Table::kNone && tree_.number_float(value, text);
  }
  static bool binary(Json::binary_t&) { return false; }
  static bool parse_error(size_t, const std::string&, const Json::exception&) { return false; }

 private:
  enum class Table { kNone, kVocabulary, kMerges };
  static constexpr int kTableDepth = 3;

  bool enter(std::string_view table_key, Table table, const auto& start_in_tree) {
    ++depth_;
    pair_start_ = result_.merges.size();
    if (table_ != Table::kNone) return table_ == Table::kMerges && depth_ == kTableDepth + 1;
    if (in_model_ && depth_ == kTableDepth && last_key_ == table_key) table_ = table;
    start_in_tree();
    return depth_ <= kMaxJsonDepth;
  }

  bool leave(const auto& end_in_tree) {
    if (depth_-- == kTableDepth) table_ = Table::kNone;
    if (table_ != Table::kNone) return result_.merges.size() == pair_start_ + 2;
    end_in_tree();
    return true;
  }

  TokenizerJson& result_;
  nlohmann::detail::json_sax_dom_parser<Json> tree_;
  int depth_ = 0;
  bool in_model_ = false;
  std::string last_key_;
  Table table_ = Table::kNone;
  size_t pair_start_ = 0;
};

}  // namespace

TokenizerJson read_tokenizer_json(const std::filesystem::path& path) {
  const std::string text = read_file(path, kMaxJsonFileBytes);
  TokenizerJson result;
  Parser parser(result);
  if (Json::sax_parse(text, &parser)) return result;
  parse_json(text, path.string());  // Throws the usual error, if the fault is in the syntax or the depth.
  throw Error("{}: model.vocab must map tokens to ids, and model.merges must list pairs of tokens", path.string());
}

}  // namespace dyn
