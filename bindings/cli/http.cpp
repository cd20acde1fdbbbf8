#include "bindings/cli/http.h"

#include <dyn.h>

#include <algorithm>
#include <boost/algorithm/string/trim.hpp>
#include <cctype>

#include "bindings/cli/environment.h"
#include "bindings/cli/fail.h"

// Earlier versions pass the token on to another port or scheme, and lack calls used here.
static_assert(CURL_AT_LEAST_VERSION(7, 85, 0));

namespace dyn::cli {
namespace {

constexpr size_t kMaxBodyBytes = size_t{64} << 20;
constexpr long kMaxRedirects = 10;
constexpr long kConnectTimeoutS = 15;

}  // namespace

Transfer::Transfer(const std::string& url, const std::string& token) {
  if (!handle_) fail("cannot start libcurl");
  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_MAXREDIRS, kMaxRedirects);
  set(CURLOPT_CONNECTTIMEOUT, kConnectTimeoutS);
  set(CURLOPT_USERAGENT, fmt::format("dyn/{}", dyn_version()).c_str());
  set(CURLOPT_ERRORBUFFER, error_.data());
  set(CURLOPT_WRITEFUNCTION, receive);
  set(CURLOPT_WRITEDATA, this);
  set(CURLOPT_PRIVATE, this);
  // The curl tool reads these; the library does not.
  if (const auto bundle = environment({"CURL_CA_BUNDLE", "SSL_CERT_FILE"})) set(CURLOPT_CAINFO, bundle->c_str());
  if (const auto folder = environment({"SSL_CERT_DIR"})) set(CURLOPT_CAPATH, folder->c_str());

  if (!std::ranges::all_of(token, [](unsigned char c) { return std::isgraph(c) != 0; })) {
    fail("the access token holds a space, or a character that is not printable ASCII");
  }
  if (!token.empty()) add_header("Authorization: Bearer " + token);
}

void Transfer::add_header(const std::string& line) {
  headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
  set(CURLOPT_HTTPHEADER, headers_.get());
}

void Transfer::post_json(const std::string& json) {
  add_header("Content-Type: application/json");
  add_header("Expect:");  // No round trip before a long body.
  set(CURLOPT_COPYPOSTFIELDS, json.c_str());
}

size_t Transfer::receive(char* data, size_t, size_t bytes, void* self) {
  Transfer& transfer = *static_cast<Transfer*>(self);
  try {
    if (transfer.sink_) {
      transfer.sink_({data, bytes});
    } else if (transfer.body_.append(data, bytes).size() > kMaxBodyBytes) {
      fail("the server's answer is longer than the limit of {} bytes", kMaxBodyBytes);
    }
    return bytes;
  } catch (...) {
    transfer.thrown_ = std::current_exception();
    return 0;
  }
}

void Transfer::run() {
  result_ = curl_easy_perform(handle_.get());
  if (thrown_) std::rethrow_exception(thrown_);
}

void Transfer::run_together(std::list<Transfer>& transfers) {
  const std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi(curl_multi_init(), curl_multi_cleanup);
  CURLMcode code = CURLM_OK;
  for (Transfer& transfer : transfers) curl_multi_add_handle(multi.get(), transfer.handle_.get());
  for (int running = 1; running > 0 && code == CURLM_OK;) {
    code = curl_multi_perform(multi.get(), &running);
    if (running > 0 && code == CURLM_OK) code = curl_multi_poll(multi.get(), nullptr, 0, 1000, nullptr);
  }
  int left = 0;
  while (const CURLMsg* done = curl_multi_info_read(multi.get(), &left)) {
    Transfer* transfer = nullptr;
    curl_easy_getinfo(done->easy_handle, CURLINFO_PRIVATE, &transfer);
    transfer->result_ = done->data.result;
  }
  for (Transfer& transfer : transfers) curl_multi_remove_handle(multi.get(), transfer.handle_.get());
  if (code != CURLM_OK) fail("libcurl: {}", curl_multi_strerror(code));
  for (const Transfer& transfer : transfers) {
    if (transfer.thrown_) std::rethrow_exception(transfer.thrown_);
  }
}

std::string Transfer::failure() const { return error_[0] != '\0' ? error_.data() : curl_easy_strerror(result_); }

long Transfer::status() const {
  long status = 0;
  curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &status);
  return status;
}

std::string Transfer::header(const char* name) const {
  long redirects = 0;
  curl_easy_getinfo(handle_.get(), CURLINFO_REDIRECT_COUNT, &redirects);
  for (auto response = static_cast<int>(redirects); response >= 0; response--) {
    curl_header* found = nullptr;
    if (curl_easy_header(handle_.get(), name, 0, CURLH_HEADER, response, &found) != CURLHE_OK) continue;
    return boost::trim_copy(std::string(found->value));  // Some versions leave the CR in an empty value.
  }
  return "";
}

std::optional<uint64_t> Transfer::content_length() const {
  curl_off_t bytes = -1;
  curl_easy_getinfo(handle_.get(), CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &bytes);
  return bytes < 0 ? std::nullopt : std::optional<uint64_t>(bytes);
}

std::string url_segment(const std::string& text) {
  const std::unique_ptr<char, decltype(&curl_free)> escaped(curl_easy_escape(nullptr, text.c_str(), 0), curl_free);
  return escaped.get();
}

std::string without_trailing_slashes(std::string url) { return url.erase(url.find_last_not_of('/') + 1); }

}  // namespace dyn::cli
