#include "daemon/text/text_stream.h"

#include "daemon/base/error.h"
#include "daemon/text/stop_matcher.h"

namespace dyn {
namespace {

void check_stops(std::span<const std::string_view> stops) {
  if (stops.size() > kMaxStops) throw Error("there are {} stop strings; the limit is {}", stops.size(), kMaxStops);
  size_t bytes = 0;
  for (const std::string_view stop : stops) bytes += stop.size();
  if (bytes > kMaxStopBytes) throw Error("the stop strings have {} bytes; the limit is {}", bytes, kMaxStopBytes);
  for (const std::string_view stop : stops) {
    if (stop.empty()) throw Error("a stop string is empty");
    check_utf8(stop, "a stop string");
  }
}

}  // namespace

TextStream::TextStream(const Tokenizer& tokenizer, std::span<const std::string_view> stops) : tokenizer_(&tokenizer) {
  check_stops(stops);
  if (!stops.empty()) stops_ = std::make_unique<StopMatcher>(stops);
}

TextStream::TextStream(TextStream&&) noexcept = default;
TextStream& TextStream::operator=(TextStream&&) noexcept = default;
TextStream::~TextStream() = default;

bool TextStream::push(int32_t token, std::string& text) {
  const std::string_view bytes = tokenizer_->is_special(token) ? "" : tokenizer_->bytes(token);
  if (!stops_) {
    repair_.push(bytes, text);
    return false;
  }
  std::string characters;
  repair_.push(bytes, characters);
  stops_->push(characters, text);
  return !stop().empty();
}

bool TextStream::finish(std::string& text) {
  if (!stops_) {
    repair_.finish(text);
    return false;
  }
  std::string characters;
  repair_.finish(characters);
  stops_->push(characters, text);
  stops_->finish(text);
  return !stop().empty();
}

std::string_view TextStream::stop() const { return stops_ ? stops_->stop() : std::string_view(); }

}  // namespace dyn
