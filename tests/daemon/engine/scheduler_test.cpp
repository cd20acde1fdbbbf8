// The scheduler's policy, case by case. Most are faults that serving engines have shipped.
#include <gmock/gmock.h>

#include "daemon/base/error.h"
#include "tests/daemon/engine/rig.h"

namespace dyn {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr uint32_t kUnlimited = 1 << 30;
constexpr uint32_t kAllLogprobs = DYN_LOGPROBS | DYN_PROMPT_LOGPROBS;

void expect_undisturbed(Rig& rig, std::initializer_list<uint64_t> ids) {
  rig.drain();
  for (const uint64_t id : ids) EXPECT_EQ(rig.answer(id), rig.expected(id)) << "job " << id;
}

std::vector<uint32_t> rows_of_last_step(const Rig& rig) {
  std::vector<uint32_t> rows;
  for (const Sequence& sequence : rig.model().steps().back().sequences) rows.push_back(sequence.rows);
  return rows;
}

// Limits

TEST(Scheduler, RefusesAPromptLargerThanThePoolAtOnce) {
  Rig rig({.blocks = 4});
  EXPECT_THAT([&] { rig.add({tokens_of(0, 17)}); },
              ThrowsMessage<Error>(HasSubstr("17 tokens, but the KV pool holds 16")));
  expect_undisturbed(rig, {rig.add({tokens_of(1, 3)})});
}

TEST(Scheduler, RefusesAnEmptyPromptAndOneLongerThanTheContext) {
  Rig rig({.context_tokens = 8});
  EXPECT_THAT([&] { rig.add({}); }, ThrowsMessage<Error>(HasSubstr("empty")));
  EXPECT_THAT([&] { rig.add({tokens_of(0, 9)}); }, ThrowsMessage<Error>(HasSubstr("context holds 8")));
  EXPECT_TRUE(rig.scheduler().idle());
}

TEST(Scheduler, ALoneRequestThatOutgrowsThePoolEndsWithLength) {
  Rig rig({.blocks = 4});
  const auto growing = rig.add({tokens_of(0, 5), kUnlimited}), next = rig.add({tokens_of(1, 13)});
  expect_undisturbed(rig, {growing, next});
  EXPECT_EQ(rig.answer(growing).tokens.size(), 11);
  EXPECT_EQ(rig.answer(growing).finish, DYN_FINISH_LENGTH);
}

TEST(Scheduler, RequestsWithNoMaxTokensRunTogether) {
  Rig rig({.blocks = 32});
  for (uint32_t i = 0; i < 8; ++i) rig.add({tokens_of(i, 3), kUnlimited});
  rig.step();
  EXPECT_EQ(rig.load().running, 8);
  EXPECT_EQ(rig.load().kv_blocks_in_use, 8);
}

TEST(Scheduler, OneOutputTokenTakesOneStep) {
  Rig rig({.steps_in_flight = 2});
  expect_undisturbed(rig, {rig.add({tokens_of(0, 5), 1})});
  EXPECT_EQ(rig.load().steps, 1);
}

TEST(Scheduler, MaxTokensOfZeroScoresThePrompt) {
  Rig rig;
  const auto scored = rig.add({tokens_of(0, 9), 0, 0, kAllLogprobs});
  expect_undisturbed(rig, {scored, rig.add({tokens_of(1, 1), 0, 0, kAllLogprobs}), rig.add({tokens_of(2, 9), 0})});
  EXPECT_EQ(rig.answer(scored).prompt_logprobs.size(), 8);
  EXPECT_TRUE(rig.answer(scored).tokens.empty());
}

TEST(Scheduler, AJobGoesOnFromAnEarlierWorkersOutput) {
  const Job job{.prompt = tokens_of(0, 6), .max_tokens = 9, .flags = kAllLogprobs, .temperature = 1, .seed = 5};
  Rig first, second;
  expect_undisturbed(first, {first.add(job)});
  const std::vector<Token>& whole = first.answer(0).tokens;
  const std::vector<Token> earlier(whole.begin(), whole.begin() + 4);
  second.add(job, earlier);
  second.drain();
  EXPECT_EQ(earlier + second.answer(0).tokens, whole);
  EXPECT_TRUE(second.answer(0).prompt_logprobs.empty());
}

// The budget

TEST(Scheduler, ARunningRequestPastTheBudgetIsNotInTheBatch) {
  Rig rig({.rows = 2});
  const auto first = rig.add({tokens_of(0, 1), 20, 1}), second = rig.add({tokens_of(1, 1), 20, 1});
  rig.step();
  const auto better = rig.add({tokens_of(2, 1), 20, 0});
  rig.step(3);
  EXPECT_EQ(rig.load().running, 3);
  EXPECT_THAT(rows_of_last_step(rig), ElementsAre(1, 1));
  EXPECT_EQ(rig.answer(second).tokens.size(), 1);
  expect_undisturbed(rig, {first, second, better});
}

TEST(Scheduler, ALongPromptNeverStallsADecodeOfAnyRank) {
  for (const int64_t rank : {-1, 0, 1}) {
    Rig rig({.rows = 8});
    const auto stream = rig.add({tokens_of(0, 2), 50});
    rig.step();
    rig.add({tokens_of(1, 200), 1, rank});
    rig.step(10);
    EXPECT_EQ(rig.answer(stream).tokens.size(), 11);
    EXPECT_THAT(rows_of_last_step(rig), ElementsAre(1, 7));
  }
}

TEST(Scheduler, DecodesLeaveHalfTheBudgetToABetterRankedPrompt) {
  Rig rig({.rows = 6});
  for (uint32_t i = 0; i < 6; ++i) rig.add({tokens_of(i, 1), 50, 1});
  rig.step();
  rig.add({tokens_of(9, 100), 1, 0});
  rig.step();
  EXPECT_THAT(rows_of_last_step(rig), ElementsAre(1, 1, 1, 3));
}

TEST(Scheduler, LaterDecodesCannotKeepTheOutputsFromAPromptBeingScored) {
  Rig rig({.outputs = 2});
  const auto scored = rig.add({tokens_of(0, 20), 0, 0, kAllLogprobs});
  for (uint32_t i = 1; i <= 20; ++i) {
    rig.add({tokens_of(i, 1), 50});
    rig.step();
  }
  EXPECT_EQ(rig.answer(scored), rig.expected(scored));
}

TEST(Scheduler, TheQueueGoesByRankThenArrival) {
  Rig rig({.sequences = 1});
  for (const int64_t rank : {2, 1, 2, 0, 1}) rig.add({tokens_of(0, 2), 1, rank});
  for (const uint64_t id : {3, 1, 4, 0, 2}) {
    rig.step();
    EXPECT_EQ(rig.answer(id).finish, DYN_FINISH_LENGTH) << "job " << id;
  }
}

// Memory

TEST(Scheduler, NobodyOfEqualRankIsAdmittedPastARequestThatWaitsForMemory) {
  Rig rig({.blocks = 12});
  const auto first = rig.add({tokens_of(0, 4), 40}), second = rig.add({tokens_of(1, 4), 40});
  rig.step(25);
  ASSERT_EQ(rig.load().waiting, 1);
  const auto small = rig.add({tokens_of(2, 1), 1});
  while (rig.answer(first).finish == DYN_FINISH_NONE) {
    ASSERT_TRUE(rig.answer(small).tokens.empty());
    rig.step();
  }
  expect_undisturbed(rig, {first, second, small});
}

TEST(Scheduler, AFullPoolPreemptsOneRequestAndFailsNone) {
  Rig rig({.blocks = 12});
  expect_undisturbed(rig, {rig.add({tokens_of(0, 4), 24}), rig.add({tokens_of(1, 4), 24})});
  EXPECT_EQ(rig.load().preemptions, 1);
  EXPECT_LE(rig.model().rows_run(), 2 * 27 + 4);  // all but the block that was taken comes back from the cache
}

TEST(Scheduler, NobodyIsAdmittedOnlyToBePreemptedByTheNextToken) {
  Rig rig({.blocks = 4});
  expect_undisturbed(rig, {rig.add({tokens_of(0, 4), 4}), rig.add({tokens_of(1, 10), 3})});
  EXPECT_EQ(rig.load().preemptions, 0);
}

TEST(Scheduler, ATightPoolDoesNotThrash) {
  Rig rig({.blocks = 40});
  for (uint32_t i = 0; i < 50; ++i) rig.add({tokens_of(i, 30), 31});
  rig.drain();
  EXPECT_GT(rig.load().preemptions, 0);
  EXPECT_LE(rig.load().preemptions, 50);
  EXPECT_LT(rig.model().rows_run(), 50 * 60 * 3 / 2);
}

TEST(Scheduler, APreemptedRequestWithASeedGoesOnAsIfNeverStopped) {
  Rig rig({.blocks = 12});
  const auto sampled = [](uint32_t i) { return Job{tokens_of(i, 4), 40, 0, DYN_LOGPROBS, 1, i}; };
  expect_undisturbed(rig, {rig.add(sampled(0)), rig.add(sampled(1)), rig.add(sampled(2))});
  EXPECT_GT(rig.load().preemptions, 0);
}

TEST(Scheduler, ABetterRankPreemptsForMemoryOrAPlace) {
  for (const Sizes& sizes : {Sizes{.blocks = 10}, Sizes{.sequences = 1}}) {
    Rig rig(sizes);
    const auto worse = rig.add({tokens_of(0, 24), 12, 1});
    rig.step();
    const auto equal = rig.add({tokens_of(1, 24), 1, 1});
    rig.step();
    EXPECT_EQ(rig.load().preemptions, 0);
    const auto better = rig.add({tokens_of(2, 24), 1, 0});
    rig.step();
    EXPECT_EQ(rig.answer(better).finish, DYN_FINISH_LENGTH);
    expect_undisturbed(rig, {worse, equal, better});
  }
}

TEST(Scheduler, NobodyIsPreemptedIfThatCouldNotMakeRoom) {
  Rig rig({.blocks = 12});
  rig.add({tokens_of(0, 25), 8, 0});
  rig.add({tokens_of(1, 1), 3, 2});
  rig.step();
  const auto large = rig.add({tokens_of(2, 40), 1, 1});
  expect_undisturbed(rig, {large});
  EXPECT_EQ(rig.load().preemptions, 0);
}

TEST(Scheduler, PromptLogprobsSurvivePreemptionAndComeOnce) {
  Rig rig({.blocks = 12, .rows = 7});
  const auto scored = rig.add({tokens_of(0, 40), 2, 1, kAllLogprobs});
  rig.step(3);
  expect_undisturbed(rig, {scored, rig.add({tokens_of(1, 30), 2, 0})});
  EXPECT_EQ(rig.load().preemptions, 1);
}

// Steps in flight

TEST(Scheduler, TheNextStepIsPlannedOnATokenStillInFlight) {
  Rig rig({.steps_in_flight = 2});
  const auto id = rig.add({tokens_of(0, 3), 5});
  rig.step();
  EXPECT_THAT(rig.model().steps().at(1).tokens, ElementsAre(pending_token(0)));
  expect_undisturbed(rig, {id});
  EXPECT_EQ(rig.model().rows_run(), 3 + 4);
}

TEST(Scheduler, AStepInFlightForACancelledRequestIsIgnoredAndOnlyThenFreesItsBlocks) {
  Rig rig({.steps_in_flight = 2});
  const auto id = rig.add({tokens_of(0, 6), 20});
  rig.step();
  rig.scheduler().cancel(id);
  EXPECT_EQ(rig.load().kv_blocks_in_use, 2);
  rig.step();
  EXPECT_EQ(rig.load().kv_blocks_in_use, 0);
  EXPECT_EQ(rig.answer(id).tokens.size(), 1);
  EXPECT_TRUE(rig.scheduler().idle());
}

TEST(Scheduler, AStepInFlightForAPreemptedRequestIsIgnoredAndOnlyThenFreesItsBlocks) {
  Rig rig({.blocks = 8, .steps_in_flight = 2});
  const auto worse = rig.add({tokens_of(0, 20), 8, 1});
  rig.step();
  const auto better = rig.add({tokens_of(1, 20), 2, 0});
  rig.step();
  EXPECT_EQ(rig.load().preemptions, 1);
  EXPECT_EQ(rig.model().steps().size(), 2);  // the better one has had to wait for those blocks
  EXPECT_EQ(rig.answer(worse).tokens.size(), 1);
  expect_undisturbed(rig, {worse, better});
}

// The prefix cache

TEST(Scheduler, AWhollyCachedPromptStillComputesItsLastToken) {
  Rig rig;
  expect_undisturbed(rig, {rig.add({tokens_of(0, 12)})});
  expect_undisturbed(rig, {rig.add({tokens_of(0, 12)})});
  EXPECT_EQ(rig.cached_tokens(1), 8);
}

TEST(Scheduler, PromptLogprobsOfACachedPromptEqualTheUncached) {
  Rig rig({.outputs = 5});
  expect_undisturbed(rig, {rig.add({tokens_of(0, 22), 2, 0, kAllLogprobs})});
  expect_undisturbed(rig, {rig.add({tokens_of(0, 22), 2, 0, kAllLogprobs})});
  EXPECT_EQ(rig.answer(1).prompt_logprobs.size(), 21);
}

TEST(Scheduler, GeneratedTokensEnterTheCache) {
  Rig rig;
  expect_undisturbed(rig, {rig.add({tokens_of(0, 3), 14})});
  expect_undisturbed(rig, {rig.add({tokens_of(0, 3) + rig.answer(0).tokens + tokens_of(1, 2)})});
  EXPECT_EQ(rig.cached_tokens(1), 16);
}

TEST(Scheduler, TenantsShareNothing) {
  Rig rig;
  expect_undisturbed(rig, {rig.add({.prompt = tokens_of(0, 9), .tenant = 1}), rig.add({.prompt = tokens_of(0, 9)})});
  EXPECT_EQ(rig.cached_tokens(0) + rig.cached_tokens(1), 0);
}

TEST(Scheduler, EqualTokensAfterDifferentOnesAreNotShared) {
  Rig rig;
  const auto a = tokens_of(0, 4), b = tokens_of(1, 4), c = tokens_of(2, 4), last = tokens_of(3, 1);
  expect_undisturbed(rig, {rig.add({a + b + last}), rig.add({c + last})});
  expect_undisturbed(rig, {rig.add({c + b + last})});
  EXPECT_EQ(rig.cached_tokens(2), 4);
}

TEST(Scheduler, APrefixLosesItsTailBeforeItsHeadInEveryGroup) {
  for (const uint32_t groups : {1, 2}) {
    Rig rig({.blocks = 6 * groups, .groups = groups});
    expect_undisturbed(rig, {rig.add({tokens_of(0, 21), 1})});
    expect_undisturbed(rig, {rig.add({tokens_of(1, 11), 1})});
    expect_undisturbed(rig, {rig.add({tokens_of(0, 21), 1})});
    EXPECT_EQ(rig.cached_tokens(2), 12);
  }
}

TEST(Scheduler, AHitEndsWhereAnyGroupLacksABlock) {
  Rig rig({.blocks = 9, .groups = 2});
  expect_undisturbed(rig, {rig.add({tokens_of(0, 13), 1})});
  expect_undisturbed(rig, {rig.add({tokens_of(1, 7), 1})});  // evicts the third block of one group only
  expect_undisturbed(rig, {rig.add({tokens_of(0, 13), 1})});
  EXPECT_EQ(rig.cached_tokens(2), 8);
}

TEST(Scheduler, OfRequestsThatArriveWithOnePrefixOneComputesIt) {
  Rig rig({.blocks = 150, .rows = 150});
  for (uint32_t i = 0; i < 32; ++i) rig.add({tokens_of(99, 100) + tokens_of(i, 3), 2});
  const auto unrelated = rig.add({tokens_of(50, 5), 1});
  rig.step();
  EXPECT_EQ(rig.answer(unrelated).finish, DYN_FINISH_LENGTH);
  rig.step();
  const auto& prefixes = rig.model().steps().back().shared_prefixes;
  ASSERT_EQ(prefixes.size(), 1);
  EXPECT_EQ(prefixes[0].sequences, 32);
  EXPECT_EQ(prefixes[0].blocks, 25);
  expect_undisturbed(rig, {0, 1, 31});
  EXPECT_EQ(rig.model().rows_run(), 100 + 32 * 4 + 5);
  EXPECT_EQ(rig.cached_tokens(31), 100);
}

TEST(Scheduler, IfTheOneComputingAPrefixIsCancelledAnotherTakesOver) {
  Rig rig({.rows = 16, .outputs = 6});
  const auto leader = rig.add({tokens_of(9, 12) + tokens_of(0, 1), 1, 0, kAllLogprobs});  // slowed by its outputs
  const auto second = rig.add({tokens_of(9, 12) + tokens_of(1, 1), 1});
  const auto third = rig.add({tokens_of(9, 12) + tokens_of(2, 1), 1});
  rig.step();
  EXPECT_EQ(rig.load().running, 3);
  rig.scheduler().cancel(leader);
  expect_undisturbed(rig, {second, third});
  EXPECT_EQ(rig.cached_tokens(second), 4);
  EXPECT_EQ(rig.cached_tokens(third), 12);
}

TEST(Scheduler, NoRequestWaitsForAWorseOneToComputeItsPrefix) {
  Rig rig({.rows = 8});
  rig.add({tokens_of(0, 40), 1, 2});
  rig.step();
  rig.add({tokens_of(1, 400), 1, 1});
  const auto best = rig.add({tokens_of(0, 40), 1, 0});
  rig.step(4);
  EXPECT_EQ(rig.answer(best), rig.expected(best));
}

TEST(Scheduler, ThePlanGroupsLongPrefixesRatherThanTheShortOneCommonToAll) {
  Rig rig({.rows = 256});
  for (uint32_t i = 0; i < 9; ++i) rig.add({tokens_of(99, 4) + tokens_of(20 + i % 3, 40) + tokens_of(i, 1), 8});
  for (uint32_t i = 0; i < 2; ++i) rig.add({tokens_of(50 + i, 9), 8});
  rig.step(4);
  const auto& prefixes = rig.model().steps().back().shared_prefixes;
  ASSERT_EQ(prefixes.size(), 3);
  for (const SharedPrefix& prefix : prefixes) {
    EXPECT_EQ(prefix.sequences, 3);
    EXPECT_EQ(prefix.blocks, 11);
  }
}

// NaN

TEST(Scheduler, NanFailsOneRequestAndNoLaterOneSeesItInARecycledBlock) {
  Rig rig({.blocks = 8});
  const auto poisoned = rig.add({std::vector<Token>(14, kPoisonToken)}), beside = rig.add({tokens_of(0, 3)});
  expect_undisturbed(rig, {beside});
  EXPECT_EQ(rig.answer(poisoned).finish, DYN_FINISH_ERROR);
  expect_undisturbed(rig, {rig.add({tokens_of(1, 25)})});
}

TEST(Scheduler, TheBlocksOfAFailedRequestLeaveTheCache) {
  Rig rig({.rows = 12});
  const Job job{std::vector{kFlakyToken} + tokens_of(0, 18)};
  const auto failed = rig.add(job), following = rig.add(job);
  expect_undisturbed(rig, {following});
  EXPECT_EQ(rig.answer(failed).finish, DYN_FINISH_ERROR);
  EXPECT_EQ(rig.cached_tokens(following), 0);
}

// Random numbers

TEST(Uniform, IsEvenAndUnrelatedAcrossNeighbouringSeedsAndPositions) {
  constexpr int kSide = 200, kBins = 10;
  for (const auto& [next_seed, next_position] : {std::pair(0, 1), std::pair(1, 0), std::pair(1, -1)}) {
    std::array<int, kBins * kBins> counts{};
    for (int seed = 0; seed < kSide; ++seed) {
      for (int position = 1; position <= kSide; ++position) {
        const double a = uniform_at(seed, position), b = uniform_at(seed + next_seed, position + next_position);
        ++counts.at(static_cast<int>(a * kBins) * kBins + static_cast<int>(b * kBins));
      }
    }
    for (const int count : counts) EXPECT_NEAR(count, 400, 100);  // five standard deviations
  }
}

}  // namespace
}  // namespace dyn
