// The messages of capi/message.h, read and written as C++ types.
#pragma once

#include <new>
#include <optional>
#include <span>
#include <string_view>

#include "capi/message.h"
#include "daemon/connection/failure.h"

namespace dyn {

// Each call takes the next part, and throws BrokenPeer if that is malformed. Views last as long as the message.
class MessageReader {
 public:
  explicit MessageReader(const dyn_reader& reader) : reader_(reader) {}

  uint32_t type() const { return reader_.type; }
  size_t bytes_left() const { return reader_.end - reader_.at; }

  template <typename Struct>
  Struct fixed() {
    Struct value;
    dyn_read_struct(&reader_, &value, sizeof value);
    check();
    return value;
  }

  std::optional<std::string_view> text() {
    const dyn_text part = dyn_read_part(&reader_);
    check();
    return part.data ? std::optional(std::string_view(part.data, part.bytes)) : std::nullopt;
  }

  // An absent part has null data.
  template <typename Word>
  std::span<const Word> words() {
    static_assert(sizeof(Word) == sizeof(uint32_t));
    uint32_t count = 0;
    const void* data = dyn_read_words(&reader_, &count);
    check();
    return {static_cast<const Word*>(data), count};
  }

 private:
  void check() const {
    if (reader_.failed) throw BrokenPeer("a message is malformed");
  }

  dyn_reader reader_;
};

// Appends a message. A part is a struct, or a contiguous range, which is absent if its data is null.
template <typename... Parts>
void write_message(dyn_queue& outbox, uint32_t type, const Parts&... parts) {
  dyn_writer writer = dyn_write_begin(&outbox, type);
  const auto write = [&]<typename Part>(const Part& part) {
    if constexpr (std::ranges::contiguous_range<Part>) {
      dyn_write_part(&writer, part.data(), std::span(part).size_bytes());
    } else {
      dyn_write_part(&writer, &part, sizeof part);
    }
  };
  (write(parts), ...);
  if (!dyn_write_end(&writer)) throw std::bad_alloc();
}

}  // namespace dyn
