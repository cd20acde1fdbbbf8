#include "daemon/base/json.h"

#include "daemon/base/error.h"
#include "daemon/base/file.h"

namespace dyn {
namespace {

// The library's own callback could count depth too, but makes an array of objects take quadratic time.
class BoundedParser : public nlohmann::detail::json_sax_dom_parser<Json> {
 public:
  BoundedParser(Json& result, std::string_view source) : json_sax_dom_parser(result), source_(source) {}

  bool start_object(size_t size) { return enter() && json_sax_dom_parser::start_object(size); }
  bool start_array(size_t size) { return enter() && json_sax_dom_parser::start_array(size); }
  bool end_object() { return leave() && json_sax_dom_parser::end_object(); }
  bool end_array() { return leave() && json_sax_dom_parser::end_array(); }

 private:
  bool enter() {
    if (++depth_ > kMaxJsonDepth) throw Error("{} is nested deeper than {} levels", source_, kMaxJsonDepth);
    return true;
  }
  bool leave() { return depth_-- > 0; }

  std::string_view source_;
  int depth_ = 0;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view source) {
  Json result;
  BoundedParser parser(result, source);
  try {
    Json::sax_parse(text, &parser);
  } catch (const Json::exception& error) {
    // Keep the place and the reason: the library's code is noise, and what it last read may be long or private.
    std::string_view reason = error.what();
    reason = reason.substr(reason.find("] ") + 2);
    throw Error("{} is not valid JSON: {:.200}", source, reason.substr(0, reason.find("; last read")));
  }
  return result;
}

Json read_json_object(const std::filesystem::path& path) {
  Json value = parse_json(read_file(path, kMaxJsonFileBytes), path.string());
  if (!value.is_object()) throw Error("{} must hold a JSON object", path.string());
  return value;
}

}  // namespace dyn
