#include "tests/daemon/text/fixtures.h"

#include <cstdlib>
#include <fstream>

namespace dyn {

std::vector<Json> read_lines(const std::filesystem::path& path) {
  std::vector<Json> lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) lines.push_back(parse_json(line, path.string()));
  EXPECT_FALSE(lines.empty()) << path;
  return lines;
}

std::string spell(const Tokenizer& tokenizer, const Tokens& tokens) {
  std::string text;
  for (const int32_t token : tokens) {
    const std::string bytes(tokenizer.bytes(token));
    text += tokenizer.is_special(token) ? "«" + bytes + "»" : bytes;
  }
  return text;
}

ModelFolder::ModelFolder(const std::string& tokenizer, std::string_view patch) {
  std::string name = std::filesystem::temp_directory_path() / "dyn-text-XXXXXX";
  if (!mkdtemp(name.data())) throw system_error("make a folder");
  path_ = name;
  Json file = read_json_object(reference(tokenizer) / "tokenizer.json");
  file.merge_patch(parse_json(patch, "the patch"));
  write("tokenizer.json", file.dump());
}

ModelFolder::~ModelFolder() { std::filesystem::remove_all(path_); }

void ModelFolder::write(const std::string& name, std::string_view text) const { std::ofstream(path_ / name) << text; }

}  // namespace dyn
