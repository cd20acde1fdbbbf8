#include "tests/daemon/device/comparison.h"

#include <algorithm>
#include <cmath>

namespace dyn::test {
namespace {

// A normal error passes six deviations twice in a billion. Eight leaves room for the deviation being an estimate.
constexpr double kDeviations = 8;
// A run shows one token for each output, so a small step runs again until it has had about this many rows.
constexpr size_t kRowsToRun = 32;

double root_mean_square_difference(const Values& a, const Values& b) {
  double squares = 0;
  for (size_t i = 0; i < a.size(); ++i) squares += (a[i] - b[i]) * (a[i] - b[i]);
  return std::sqrt(squares / a.size());
}

}  // namespace

Comparison::Comparison(std::unique_ptr<Device> device, const ModelSpec& spec, const ModelSpec& device_spec)
    : device_(std::move(device)),
      device_model_(*device_, device_spec),
      exact_model_(exact_, spec),
      rounded_model_(rounded_, spec),
      vocabulary_(spec.shape.vocabulary) {}

testing::AssertionResult Comparison::agrees(const Step& step, const Step& device_step) {
  const std::vector<Expected> expected = expect(step);
  for (size_t rows = 0; rows < kRowsToRun; rows += step.tokens.size()) {
    std::vector<Draw> draws(expected.size(), {.logprob = true});
    for (Draw& draw : draws) draw.given = vocabulary_ - 1 - tokens_scored_++ % vocabulary_;  // the ragged end first
    const std::vector<Choice> choices = device_model_.run(device_step, draws);
    if (choices.size() != draws.size()) return testing::AssertionFailure() << choices.size() << " choices came back";
    for (size_t i = 0; i < choices.size(); ++i) {
      const double logprob = expected[i].logprobs[draws[i].given];
      if (choices[i].token == draws[i].given && std::abs(choices[i].logprob - logprob) <= expected[i].tolerance)
        continue;
      return testing::AssertionFailure() << "row " << step.output_rows[i] << " gave token " << choices[i].token
                                         << " at " << choices[i].logprob << ", not " << draws[i].given << " at "
                                         << logprob << " within " << expected[i].tolerance;
    }
  }
  return testing::AssertionSuccess();
}

void Comparison::prefill(const Request& request, uint32_t begin, uint32_t end) {
  for (RandomModel* model : {&device_model_, &exact_model_, &rounded_model_}) model->prefill(request, begin, end);
}

std::vector<Comparison::Expected> Comparison::expect(const Step& step) {
  exact_model_.run(step);
  rounded_model_.run(step);
  std::vector<Expected> expected;
  for (size_t i = 0; i < step.output_rows.size(); ++i) {
    const Values exact = log_softmax(exact_.logits()[i]), rounded = log_softmax(rounded_.logits()[i]);
    expected.push_back({exact, kDeviations * root_mean_square_difference(exact, rounded)});
  }
  return expected;
}

}  // namespace dyn::test
