// One HTTP request over libcurl.
#pragma once

#include <curl/curl.h>

#include <array>
#include <cstdint>
#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace dyn::cli {

class Transfer {
 public:
  // `token`, if not empty, goes to the URL's own scheme, host and port, and is dropped on a redirect to any other.
  Transfer(const std::string& url, const std::string& token);
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  template <typename T>
  void set(CURLoption option, T value) {
    curl_easy_setopt(handle_.get(), option, value);
  }
  void add_header(const std::string& line);
  void post_json(const std::string& json);
  // Takes the response's body as it comes, in place of body(). What it throws, run() throws.
  void stream_to(std::function<void(std::string_view)> sink) { sink_ = std::move(sink); }

  void run();
  static void run_together(std::list<Transfer>& transfers);

  CURLcode result() const { return result_; }
  std::string failure() const;  // result() in words.
  long status() const;
  const std::string& body() const { return body_; }
  // From the last response that had it, redirects included. Empty if none did.
  std::string header(const char* name) const;
  std::optional<uint64_t> content_length() const;

 private:
  static size_t receive(char* data, size_t, size_t bytes, void* self);

  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle_{curl_easy_init(), curl_easy_cleanup};
  std::function<void(std::string_view)> sink_;
  std::exception_ptr thrown_;
  std::string body_;
  std::array<char, CURL_ERROR_SIZE> error_{};
  CURLcode result_ = CURLE_OK;
};

// Percent-encodes one segment of a path.
std::string url_segment(const std::string& text);

std::string without_trailing_slashes(std::string url);

}  // namespace dyn::cli
