#include "daemon/device/cpu/thread_pool.h"

#include <gmock/gmock.h>

#include <chrono>
#include <latch>

#include "daemon/base/error.h"

namespace dyn {
namespace {

TEST(ThreadPool, RunsEveryTaskOnceAndShowsItsWrites) {
  for (const uint32_t count : {1, 2, 3, 9}) {
    ThreadPool threads(count);
    for (uint32_t round = 0; round < 5000; ++round) {
      std::vector<int> runs(round % 67);
      threads.run(runs.size(), [&](uint32_t task) { ++runs[task]; });
      ASSERT_THAT(runs, testing::Each(1));
    }
  }
}

TEST(ThreadPool, WakesEveryThreadThatHasGoneToSleep) {
  ThreadPool threads(4);
  for (int round = 0; round < 20; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds(round % 4));
    std::latch all_at_once(4);
    threads.run(4, [&](uint32_t) { all_at_once.arrive_and_wait(); });
    EXPECT_TRUE(all_at_once.try_wait());
  }
}

TEST(ThreadPool, RefusesTooManyThreads) {
  EXPECT_THAT([] { ThreadPool threads(100000); }, testing::ThrowsMessage<Error>(testing::HasSubstr("not 100000")));
}

}  // namespace
}  // namespace dyn
