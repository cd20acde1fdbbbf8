#include "daemon/text/tokenizer_spec.h"

#include <algorithm>
#include <array>

#include "daemon/base/error.h"
#include "daemon/text/tokenizer_json.h"

namespace dyn {
namespace {

// The pattern that is built into the ByteLevel pre-tokenizer.
constexpr const char* kByteLevelPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
// The Digits pre-tokenizer asks Rust, which also knows the numerals of Unicode 17.
constexpr const char* kDigitPattern = R"([\p{N}\x{11DE0}-\x{11DE9}\x{16FF4}-\x{16FF6}])";

using TokenIds = boost::unordered_flat_map<std::string_view, int32_t, std::hash<std::string_view>>;

// The file spells a printable Latin-1 byte as itself, and the other bytes, in order, as the characters from U+0100.
constexpr auto kByteOfCharacter = [] {
  std::array<int16_t, 0x200> bytes{};
  bytes.fill(-1);
  for (int byte = 0, next = 0x100; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[printable ? byte : next++] = byte;
  }
  return bytes;
}();

// Nothing if the spelling has a character that stands for no byte.
std::optional<std::string> spelled_bytes(std::string_view spelling) {
  std::string bytes;
  for (size_t at = 0; at < spelling.size(); ++at) {
    size_t code = static_cast<uint8_t>(spelling[at]);
    if (code >= 0x80) code = (code - 0xC0) << 6 | (spelling[++at] & 0x3F);  // Past the table if it is not two bytes.
    if (code >= kByteOfCharacter.size() || kByteOfCharacter[code] < 0) return std::nullopt;
    bytes += static_cast<char>(kByteOfCharacter[code]);
  }
  return bytes;
}

const Json& field(const Json& object, const char* name) {
  static const Json absent;
  return object.contains(name) ? object[name] : absent;
}

std::string type_of(const Json& component) { return component.at("type").get<std::string>(); }

[[noreturn]] void refuse(std::string_view what, const Json& value) {
  throw Error("the {} {:.100} is not supported", what, value.dump());
}

// A component as the list of its steps: none for null, and several for a Sequence, which keeps them under `list`.
std::vector<Json> steps_of(const Json& component, const char* list) {
  if (component.is_null()) return {};
  if (type_of(component) != "Sequence") return {component};
  std::vector<Json> steps;
  for (const Json& child : component.at(list)) std::ranges::move(steps_of(child, list), std::back_inserter(steps));
  return steps;
}

void check_model(const Json& model) {
  if (model.value("type", "BPE") != "BPE") refuse("model", model["type"]);
  for (const char* option : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json& value = field(model, option);
    if (!value.is_null() && value != Json("") && value != 0) refuse(option, value);
  }
}

bool read_normalizer(const Json& normalizer) {
  const std::vector<Json> steps = steps_of(normalizer, "normalizers");
  for (const Json& step : steps) {
    if (type_of(step) != "NFC") refuse("normalizer", step["type"]);
  }
  return !steps.empty();
}

SplitRule read_split(const Json& split) {
  const Json& pattern = split.at("pattern");
  if (!pattern.contains("Regex")) refuse("Split pattern", pattern);
  const Json& behavior = split.at("behavior");
  const bool drops_gaps = behavior == "Removed" && split.value("invert", false);
  if (behavior != "Isolated" && !drops_gaps) refuse("Split behavior", behavior);
  return {.pattern = pattern["Regex"].get<std::string>(), .keep_gaps = !drops_gaps};
}

std::vector<Splitter> read_pre_tokenizer(const Json& pre_tokenizer) {
  std::vector<Splitter> splitters;
  bool has_bytes = false;
  for (const Json& step : steps_of(pre_tokenizer, "pretokenizers")) {
    const std::string type = type_of(step);
    if (has_bytes) refuse("pre_tokenizer after ByteLevel", type);
    if (type == "Split") {
      splitters.emplace_back(read_split(step));
    } else if (type == "Digits") {
      splitters.emplace_back(SplitRule{kDigitPattern + std::string(step.value("individual_digits", false) ? "" : "+")});
    } else if (type == "ByteLevel") {
      has_bytes = true;
      const bool splits = step.value("use_regex", true);
      const SplitRule rule{.pattern = splits ? kByteLevelPattern : "(?s).+",
                           .prefix_space = step.value("add_prefix_space", true)};
      if (splits || rule.prefix_space) splitters.emplace_back(rule);
    } else {
      refuse("pre_tokenizer", type);
    }
  }
  if (!has_bytes) throw Error("the pre_tokenizer has no ByteLevel step, and only byte-level BPE is supported");
  return splitters;
}

void check_decoder(const Json& decoder) {
  for (const Json& step : steps_of(decoder, "decoders")) {
    if (type_of(step) != "ByteLevel") refuse("decoder", step["type"]);
  }
}

int32_t checked_id(uint64_t id) {
  if (id > kMaxTokenId) throw Error("the token id {} is above the limit of {}", id, kMaxTokenId);
  return static_cast<int32_t>(id);
}

void read_post_processor(const Json& post_processor, TokenizerSpec& spec) {
  for (const Json& step : steps_of(post_processor, "processors")) {
    if (type_of(step) == "ByteLevel") continue;  // It changes only offsets.
    if (type_of(step) != "TemplateProcessing") refuse("post_processor", step["type"]);
    std::vector<int32_t> before;
    int sequences = 0;
    for (const Json& piece : step.at("single")) {
      if (piece.contains("Sequence")) {
        ++sequences;
        continue;
      }
      for (const Json& id :
           step.at("special_tokens").at(piece.at("SpecialToken").at("id").get<std::string>()).at("ids")) {
        (sequences == 0 ? before : spec.suffix).push_back(checked_id(id.get<uint64_t>()));
      }
    }
    if (sequences != 1) refuse("post_processor template", step["single"]);
    spec.prefix.insert(spec.prefix.begin(), before.begin(), before.end());
  }
}

std::vector<BpeRules::Merge> read_merges(const StringList& halves, const TokenIds& ids) {
  const auto id_of = [&](std::string_view spelling) {
    const auto found = ids.find(spelling);
    if (found == ids.end()) throw Error("a merge needs {:.100}, which is not in the vocabulary", Json(spelling).dump());
    return found->second;
  };
  std::vector<BpeRules::Merge> merges;
  merges.reserve(halves.size() / 2);
  std::string whole;
  for (size_t i = 0; i < halves.size(); i += 2) {
    merges.push_back({id_of(halves[i]), id_of(halves[i + 1]), id_of(whole.assign(halves[i]).append(halves[i + 1]))});
  }
  return merges;
}

// Also enters them in `ids`. As in `tokenizers`, a new one takes the next free id, whatever id the file gives it.
std::vector<AddedToken> read_added_tokens(const Json& entries, TokenIds& ids) {
  std::vector<AddedToken> tokens;
  for (const Json& entry : entries) {
    const auto& spelling = entry.at("content").get_ref<const std::string&>();
    if (spelling.empty()) continue;
    const bool special = entry.value("special", false);
    tokens.push_back({.id = ids.try_emplace(spelling, checked_id(ids.size())).first->second,
                      .spelling = spelling,
                      .special = special,
                      .normalized = entry.value("normalized", !special),
                      .single_word = entry.value("single_word", false),
                      .lstrip = entry.value("lstrip", false),
                      .rstrip = entry.value("rstrip", false)});
  }
  return tokens;
}

// The first `model_tokens` of `ids` are the model's own, and the rest were added.
void list_bytes(const TokenIds& ids, size_t model_tokens, BpeRules& rules) {
  std::vector<std::string_view> spellings;
  for (const auto& [spelling, id] : ids) {
    spellings.resize(std::max<size_t>(spellings.size(), id + 1));
    spellings[id] = spelling;
  }
  for (const std::string_view spelling : spellings) {
    const size_t id = rules.bytes.size();
    const bool is_added = id >= model_tokens && id < ids.size();
    const std::optional<std::string> bytes = is_added ? std::nullopt : spelled_bytes(spelling);
    if (bytes) rules.words.push_back(id);
    rules.bytes.push_back(bytes ? *bytes : spelling);
  }
}

// Some vocabularies could reach a special token by merging, which would let a message's text become one. Other text
// loses nothing by this, since its special tokens are found before merging.
void keep_from_merging(const std::vector<AddedToken>& added_tokens, BpeRules& rules) {
  std::vector<bool> barred(rules.bytes.size());
  for (const AddedToken& token : added_tokens) barred[token.id] = token.special && rules.bytes[token.id].size() > 1;
  std::erase_if(rules.words, [&](int32_t id) { return barred[id]; });
  std::erase_if(rules.merges, [&](const BpeRules::Merge& merge) { return barred[merge.merged]; });
}

// `tokenizers` drops a byte that has no token, unless the model names another way.
void check_missing_bytes(const Json& model, const BpeRules& rules) {
  if (std::ranges::count_if(rules.words, [&](int32_t id) { return rules.bytes[id].size() == 1; }) == 256) return;
  for (const char* option : {"unk_token", "byte_fallback"}) {
    const Json& value = field(model, option);
    if (!value.is_null() && value != false) {
      throw Error("the vocabulary lacks some bytes, and {} in their place is not supported", option);
    }
  }
}

std::optional<int32_t> find_eos_token(const Json& config, const TokenIds& ids) {
  const Json& token = field(config, "eos_token");
  const Json& spelling = token.is_object() ? field(token, "content") : token;
  const auto found = spelling.is_string() ? ids.find(spelling.get_ref<const std::string&>()) : ids.end();
  return found == ids.end() ? std::nullopt : std::optional(found->second);
}

TokenizerSpec make_spec(const TokenizerJson& file, const Json& config) {
  const Json& model = file.rest.at("model");
  check_model(model);
  TokenizerSpec spec;
  spec.splitters = read_pre_tokenizer(field(file.rest, "pre_tokenizer"));
  spec.nfc = read_normalizer(field(file.rest, "normalizer"));
  read_post_processor(field(file.rest, "post_processor"), spec);
  check_decoder(field(file.rest, "decoder"));

  if (file.ids.empty()) throw Error("the vocabulary is empty");
  TokenIds ids;
  ids.reserve(file.ids.size());
  for (size_t i = 0; i < file.ids.size(); ++i) ids[file.vocabulary[i]] = checked_id(file.ids[i]);
  const size_t model_tokens = ids.size();
  spec.bpe.merges = read_merges(file.merges, ids);
  spec.bpe.ignore_merges = model.value("ignore_merges", false);
  spec.added_tokens = read_added_tokens(field(file.rest, "added_tokens"), ids);
  list_bytes(ids, model_tokens, spec.bpe);
  keep_from_merging(spec.added_tokens, spec.bpe);
  check_missing_bytes(model, spec.bpe);
  spec.eos_token = find_eos_token(config, ids);
  return spec;
}

}  // namespace

TokenizerSpec read_tokenizer_spec(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "tokenizer.json";
  const TokenizerJson file = read_tokenizer_json(path);
  const std::filesystem::path config_path = folder / "tokenizer_config.json";
  const Json config = std::filesystem::exists(config_path) ? read_json_object(config_path) : Json();
  try {
    return make_spec(file, config);
  } catch (const Error& error) {
    throw Error("{}: {}", path.string(), error.what());
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    throw Error("{} is malformed: {}", path.string(), reason.substr(reason.find("] ") + 2));
  }
}

}  // namespace dyn
