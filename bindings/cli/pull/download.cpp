#include "bindings/cli/pull/download.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <openssl/evp.h>
#include <sys/file.h>

#include <memory>
#include <utility>
#include <vector>

#include "bindings/cli/fail.h"
#include "bindings/cli/pull/names.h"
#include "bindings/cli/pull/progress.h"
#include "bindings/cli/pull/retry.h"

namespace dyn::cli {
namespace {

constexpr size_t kHashChunkBytes = size_t{256} << 10;
// A wrong hash costs the whole file again, so it is not retried as a broken connection is.
constexpr int kMaxWholeDownloads = 2;

std::string hash_of(const fs::path& path, const EVP_MD* algorithm, std::string_view prefix) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (EVP_DigestInit(context.get(), algorithm) != 1) fail("OpenSSL cannot compute {}", EVP_MD_name(algorithm));
  EVP_DigestUpdate(context.get(), prefix.data(), prefix.size());
  File file(path, O_RDONLY);
  std::vector<char> chunk(kHashChunkBytes);
  while (const size_t bytes = file.read(chunk)) EVP_DigestUpdate(context.get(), chunk.data(), bytes);
  std::vector<unsigned char> digest(EVP_MD_size(algorithm));
  EVP_DigestFinal(context.get(), digest.data(), nullptr);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

// The Hub's ETag is a large file's SHA-256, or a small file's id in git.
bool is_sound(const fs::path& path, const RemoteFile& file) {
  if (!fs::exists(path) || fs::file_size(path) != file.bytes) return false;
  if (is_hash(file.etag, kSha256Digits)) return hash_of(path, EVP_sha256(), "") == file.etag;
  if (is_hash(file.etag, kSha1Digits)) {
    return hash_of(path, EVP_sha1(), fmt::format("blob {}{}", file.bytes, '\0')) == file.etag;
  }
  report(fmt::format("the server gave no hash for {}, so only its size is checked", file.name));
  return true;
}

void fill(const Hub& hub, const RemoteFile& file, File& partial) {
  if (partial.size() > file.bytes) partial.clear();
  Progress progress(file.name, file.bytes);
  uint64_t most_bytes = partial.size();
  const auto attempt = [&] {
    if (partial.size() < file.bytes) hub.download(file, partial, [&](uint64_t bytes) { progress.update(bytes); });
  };
  const auto advanced = [&] {
    const uint64_t before = std::exchange(most_bytes, std::max(most_bytes, partial.size()));
    return most_bytes > before;
  };
  retry(attempt, advanced);
}

void download_blob(const Hub& hub, const RemoteFile& file, const fs::path& blob) {
  const fs::path incomplete = with_folder(blob).concat(".incomplete");
  File partial(incomplete, O_WRONLY | O_CREAT | O_APPEND);
  for (int tries = 0; tries < kMaxWholeDownloads; tries++) {
    fill(hub, file, partial);
    if (is_sound(incomplete, file)) {
      partial.sync();
      fs::rename(incomplete, blob);
      return;
    }
    partial.clear();
  }
  fs::remove(incomplete);
  fail("{} arrived damaged: its hash is not {}", file.name, file.etag);
}

}  // namespace

void download(const Hub& hub, const Cache& cache, const RemoteFile& file) {
  if (is_sound(cache.snapshot(file.commit) / file.name, file)) return;
  const File lock(with_folder(cache.lock(file.etag)), O_RDWR | O_CREAT);
  if (::flock(lock.fd(), LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) report(fmt::format("waiting for another download of {}", file.name));
    if (::flock(lock.fd(), LOCK_EX) != 0) fail_to("lock", cache.lock(file.etag).string());
  }
  if (!is_sound(cache.blob(file.etag), file)) download_blob(hub, file, cache.blob(file.etag));
  cache.set_blob(file.commit, file.name, file.etag);
}

}  // namespace dyn::cli
