#include "daemon/device/cpu/host_limits.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>

#include <fstream>
#include <thread>

namespace dyn {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kGiB = uint64_t{1} << 30;

class HostLimitsTest : public testing::Test {
 protected:
  HostLimitsTest() { write("proc/meminfo", "MemTotal: 16777216 kB\nMemFree: 1 kB\nMemAvailable: 8388608 kB\n"); }
  ~HostLimitsTest() override { fs::remove_all(root_); }

  void write(const fs::path& path, const std::string& content) {
    fs::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << content;
  }

  HostLimits limits() const { return read_host_limits(root_); }

 private:
  const fs::path root_ = fs::temp_directory_path() / ("dyn-host-limits-" + std::to_string(getpid()));
};

TEST_F(HostLimitsTest, UnlimitedCgroupsLeaveTheWholeHost) {
  const uint32_t threads = limits().threads;
  write("proc/self/cgroup", "1:cpu:/\n0::/a\n");
  write("sys/fs/cgroup/a/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/a/memory.max", "max\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(limits().threads, threads);
  EXPECT_EQ(limits().memory_bytes, 16 * kGiB);
  EXPECT_EQ(limits().available_bytes, 8 * kGiB);
}

TEST_F(HostLimitsTest, FollowsTheAffinityMask) {
  std::jthread([this] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(limits().threads, 1);
  });
}

TEST_F(HostLimitsTest, FollowsAParentsLimitsInVersion2) {
  write("proc/self/cgroup", "0::/slice/service\n");
  write("sys/fs/cgroup/slice/cpu.max", "150000 100000\n");
  write("sys/fs/cgroup/slice/memory.max", std::to_string(4 * kGiB));
  write("sys/fs/cgroup/slice/memory.stat", "anon 536870912\nfile 2147483648\nshmem 536870912\n");
  write("sys/fs/cgroup/slice/service/cpu.max", "6400000 100000\n");
  EXPECT_EQ(limits().threads, 1);
  EXPECT_EQ(limits().memory_bytes, 4 * kGiB);
  EXPECT_EQ(limits().available_bytes, 3 * kGiB);
}

TEST_F(HostLimitsTest, FollowsAContainersLimitsInVersion1) {
  write("proc/self/cgroup", "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "20000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", std::to_string(2 * kGiB));
  write("sys/fs/cgroup/memory/memory.stat", "cache 5\ntotal_rss 1073741824\n");
  EXPECT_EQ(limits().threads, 1);
  EXPECT_EQ(limits().available_bytes, kGiB);
}

}  // namespace
}  // namespace dyn
