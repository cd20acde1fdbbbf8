#include "daemon/base/child.h"

#include <fcntl.h>
#include <gtest/gtest.h>

#include <array>
#include <csignal>

namespace dyn {
namespace {

Fd nothing() { return Fd(open("/dev/null", O_WRONLY | O_CLOEXEC)); }

TEST(Child, GetsItsDescriptorAndGivesItsStatus) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe2(ends.data(), O_CLOEXEC), 0);
  const Fd output(ends[0]);
  // Under the number that it already has, which dup2 alone would leave to be closed.
  const std::string script = "echo -n hello >/dev/fd/" + std::to_string(ends[1]) + "; exit 3";
  Child child("/bin/sh", {"sh", "-c", script}, Fd(ends[1]), ends[1]);
  EXPECT_EQ(describe_exit(child.wait()), "exited with status 3");
  std::array<char, 16> text{};
  EXPECT_EQ(read(output.get(), text.data(), text.size()), 5);
  EXPECT_STREQ(text.data(), "hello");
}

TEST(Child, ThatCannotRunSaysSo) {
  Child child("/no/such/program", {"program"}, nothing(), STDOUT_FILENO);
  EXPECT_EQ(WEXITSTATUS(child.wait()), kCannotRun);
}

TEST(Child, IsKilledAndReapedWithItsOwner) {
  const pid_t pid = Child("/bin/sleep", {"sleep", "1000"}, nothing(), STDOUT_FILENO).pid();
  EXPECT_EQ(kill(pid, 0), -1);
}

}  // namespace
}  // namespace dyn
