#include "daemon/text/chat.h"

#include <sys/eventfd.h>

#include "daemon/base/error.h"
#include "daemon/base/json.h"
#include "daemon/text/helper_process.h"
#include "daemon/text/utf8.h"

namespace dyn {
namespace {

using Clock = std::chrono::steady_clock;
using Fault = HelperProcess::Fault;

constexpr const char* kScript =
#include "render_chat.inc"
    ;
constexpr char kFieldEnd = '\xFF';  // The script's first lines give the protocol.
constexpr std::chrono::seconds kStartTimeout{20};

void check_extra(std::string_view extra_json, const std::string& what) {
  const Json extra = parse_json(extra_json, what);
  if (!extra.is_object()) throw Error("{} must be an object", what);
  for (const char* name : {"role", "content"}) {
    if (extra.contains(name)) throw Error("{} gives the {} a second time", what, name);
  }
}

std::string make_request(std::span<const Message> messages) {
  if (messages.empty()) throw Error("the chat has no messages");
  size_t bytes = 0;
  for (const auto& [role, content, extra_json] : messages) bytes += role.size() + content.size() + extra_json.size();
  if (bytes > kMaxChatBytes) throw Error("the messages have {} bytes; the limit is {}", bytes, kMaxChatBytes);

  std::string request;
  size_t number = 0;
  for (const auto& [role, content, extra_json] : messages) {
    const std::string message = fmt::format("message {}", ++number);
    if (role.empty()) throw Error("{} has no role", message);
    check_utf8(role, "the role of " + message);
    check_utf8(content, "the content of " + message);
    check_utf8(extra_json, "the extra JSON of " + message);
    if (!extra_json.empty()) check_extra(extra_json, "the extra JSON of " + message);
    for (const std::string_view field : {role, content, extra_json}) request.append(field) += kFieldEnd;
  }
  return request;
}

std::string_view take_field(std::string_view& frame) {
  const std::string_view field = frame.substr(0, frame.find(kFieldEnd));
  frame.remove_prefix(std::min(field.size() + 1, frame.size()));
  return field;
}

}  // namespace

Chat::Chat(const std::filesystem::path& folder, Tokenizer tokenizer, ChatOptions options)
    : folder_(std::filesystem::absolute(folder)),
      tokenizer_(std::move(tokenizer)),
      options_(std::move(options)),
      stopping_(eventfd(0, EFD_CLOEXEC)) {
  if (!stopping_) throw system_error("make an eventfd");
}

Chat::~Chat() = default;

std::vector<int32_t> Chat::encode(std::span<const Message> messages, size_t max_tokens) {
  const std::string reply = render(make_request(messages));
  std::string_view fields = reply;
  if (const std::string_view error = take_field(fields); !error.empty()) throw Error("{}", error);

  std::string text;
  text.reserve(fields.size());  // So that it never moves under `specials`.
  std::vector<std::string_view> specials;
  while (!fields.empty()) {
    text += take_field(fields);
    const size_t at = text.size();
    text += take_field(fields);
    if (at < text.size()) specials.push_back(std::string_view(text).substr(at));
  }
  return tokenizer_.encode_chat(text, specials, max_tokens);
}

void Chat::shut_down() { eventfd_write(stopping_.get(), 1); }

std::unique_ptr<HelperProcess> Chat::start_helper() const {
  std::string specials;
  for (const std::string_view spelling : tokenizer_.special_spellings()) specials.append(spelling) += kFieldEnd;

  for (const std::string& python : options_.pythons) {
    try {
      auto helper =
          std::make_unique<HelperProcess>(std::vector<std::string>{python, "-c", kScript, folder_}, stopping_);
      const auto deadline = Clock::now() + kStartTimeout;
      helper->receive(deadline);
      helper->send(specials, deadline);
      return helper;
    } catch (const Fault fault) {
      if (fault == Fault::kTimedOut) throw Error("{} did not start within {} s", python, kStartTimeout.count());
      if (fault == Fault::kInterrupted) throw;
    }
  }
  throw Error("chat templates need Python 3.9 or later with jinja2: install the package python3-jinja2");
}

std::string Chat::render(std::string_view request) {
  try {
    if (!helper_ || helper_->has_died()) helper_ = start_helper();
    const auto deadline = Clock::now() + options_.render_timeout;
    helper_->send(request, deadline);
    return helper_->receive(deadline);
  } catch (const Fault fault) {
    helper_.reset();
    if (fault == Fault::kTimedOut) throw Error("the chat template ran for over {} ms", options_.render_timeout.count());
    if (fault == Fault::kInterrupted) throw Error("dynd is stopping");
    throw Error("the process that renders the chat template died");
  }
}

}  // namespace dyn
