// The engine's look-ahead with a real model on the CPU. The end-to-end tests cover one step in flight.
#include "daemon/engine/model_runner.h"

#include <gtest/gtest.h>

#include <cstdlib>

#include "tests/daemon/engine/rig.h"

namespace dyn {
namespace {

std::vector<Answer> run(Runner& runner, uint32_t steps_in_flight) {
  Engine engine(runner, steps_in_flight);
  for (uint32_t id = 0; id < 4; ++id) {
    const Job job{.prompt = tokens_of(9, 17) + tokens_of(id, 1 + 4 * id),
                  .max_tokens = 34 - 3 * id,
                  .temperature = static_cast<float>(id % 2),
                  .seed = id};
    engine.scheduler().add(job.to_start(id, job.prompt));
  }
  std::vector<Answer> answers = run_to_end(engine, 4);
  EXPECT_GT(engine.scheduler().load().preemptions, 0);
  return answers;
}

TEST(ModelRunner, TwoStepsInFlightGiveTheSameBitsAsOne) {
  const char* folder = std::getenv("DYN_TEST_MODEL");
  if (folder == nullptr) GTEST_SKIP() << "DYN_TEST_MODEL is not set";
  const auto runner = make_model_runner({folder, DeviceKind::kCpu, 1, /*kv_cache_tokens=*/80, /*max_num_tokens=*/16});
  const std::vector<Answer> one = run(*runner, 1);
  EXPECT_EQ(one[0].logprobs.size(), 34);
  EXPECT_EQ(run(*runner, 2), one);
}

}  // namespace
}  // namespace dyn
