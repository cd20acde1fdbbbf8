// The event loop on each of its two pollers.
#include "daemon/base/event_loop.h"

#include <gmock/gmock.h>
#include <sys/socket.h>

#include <array>
#include <deque>
#include <future>
#include <optional>
#include <thread>

#include "daemon/base/background.h"
#include "daemon/base/fd.h"

namespace dyn {
namespace {

struct Sockets {
  Sockets() {
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()), 0);
    ours = Fd(ends[0]);
    theirs = Fd(ends[1]);
  }
  void ring() const { EXPECT_EQ(send(theirs.get(), "", 1, 0), 1); }
  void hear() const { EXPECT_EQ(recv(ours.get(), std::array<char, 1>().data(), 1, MSG_DONTWAIT), 1); }

  Fd ours;
  Fd theirs;
};

class EventLoopTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    auto poller = GetParam() == "epoll" ? make_epoll_poller() : try_uring_poller();
    if (!poller) GTEST_SKIP() << "this kernel refuses io_uring";
    loop_ = std::make_unique<EventLoop>(std::move(poller));
    ASSERT_EQ(loop_->name(), GetParam());
  }

  void run_turns(int turns) {
    loop_->run_until([&] {
      loop_->defer([] {});  // so that it does not sleep
      return turns-- == 0;
    });
  }

  std::unique_ptr<EventLoop> loop_;
};

INSTANTIATE_TEST_SUITE_P(, EventLoopTest, testing::Values("io_uring", "epoll"), [](auto& info) { return info.param; });

TEST_P(EventLoopTest, CallsBackForAsLongAsThereIsSomethingToRead) {
  const Sockets sockets;
  int calls = 0;
  const EventLoop::Watch watch(*loop_, sockets.ours.get(), [&] {
    sockets.hear();
    calls++;
  });
  for (int i = 0; i < 3; i++) sockets.ring();
  run_turns(10);
  EXPECT_EQ(calls, 3);
}

TEST_P(EventLoopTest, SleepsUntilAHangUp) {
  Sockets sockets;
  bool called = false;
  const EventLoop::Watch watch(*loop_, sockets.ours.get(), [&] { called = true; });
  const std::jthread peer([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    sockets.theirs = Fd();
  });
  int turns = 0;
  loop_->run_until([&] { return turns++, called; });
  EXPECT_LT(turns, 5);
}

TEST_P(EventLoopTest, AnEndedWatchIsNotCalledEvenIfItWasReady) {
  const std::array<Sockets, 2> sockets;
  std::array<std::optional<EventLoop::Watch>, 2> watches;
  int calls = 0;
  for (size_t i = 0; i < 2; i++) {
    sockets[i].ring();
    watches[i].emplace(*loop_, sockets[i].ours.get(), [&] {
      for (auto& watch : watches) watch.reset();
      calls++;
    });
  }
  run_turns(5);
  EXPECT_EQ(calls, 1);
}

TEST_P(EventLoopTest, ThePeerSeesAWatchedSocketClose) {
  Sockets sockets;
  {
    const EventLoop::Watch watch(*loop_, sockets.ours.get(), [] {});
    run_turns(1);
  }
  sockets.ours = Fd();
  EXPECT_EQ(recv(sockets.theirs.get(), std::array<char, 1>().data(), 1, 0), 0);
}

TEST_P(EventLoopTest, ServesMoreDescriptorsThanOneCallToTheKernelHolds) {
  const std::vector<Sockets> all(400);
  std::deque<EventLoop::Watch> watches;
  size_t heard = 0;
  for (const Sockets& sockets : all) {
    watches.emplace_back(*loop_, sockets.ours.get(), [&] {
      sockets.hear();
      heard++;
    });
    sockets.ring();
  }
  run_turns(5);
  EXPECT_EQ(heard, all.size());
}

struct CountingTask : EventLoop::Task {
  using Task::Task;
  bool work() override { return turns++ < 2; }
  bool rest() override { return turns >= 5; }
  int turns = 0;
};

TEST_P(EventLoopTest, ATaskWorksFromItsWakingUntilItRests) {
  CountingTask task(*loop_);
  run_turns(3);
  EXPECT_EQ(task.turns, 0);
  task.wake();
  task.wake();
  CountingTask(*loop_).wake();  // Destroyed while awake.
  run_turns(10);
  EXPECT_EQ(task.turns, 5);
}

TEST_P(EventLoopTest, BackgroundWorkRunsElsewhereAndCompletesHereInOrder) {
  Background background(*loop_);
  const auto here = std::this_thread::get_id();
  std::vector<int> completed;
  for (int i = 0; i < 3; i++) {
    background.run([&, i] {
      EXPECT_NE(std::this_thread::get_id(), here);
      return [&, i] {
        EXPECT_EQ(std::this_thread::get_id(), here);
        completed.push_back(i);
      };
    });
  }
  loop_->run_until([&] { return completed.size() == 3; });
  EXPECT_THAT(completed, testing::ElementsAre(0, 1, 2));
}

TEST_P(EventLoopTest, BackgroundWorkDoesNotHoldUpAStop) {
  const auto started = std::make_shared<std::promise<void>>();
  std::promise<void> release;
  {
    Background background(*loop_);
    background.run([started, released = release.get_future().share()] {
      started->set_value();
      released.wait();
      return [] { ADD_FAILURE() << "completed after the stop"; };
    });
    started->get_future().wait();
  }
  release.set_value();
  run_turns(5);
}

}  // namespace
}  // namespace dyn
