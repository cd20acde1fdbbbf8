#include "bindings/cli/batch/batch.h"

#include <poll.h>

#include <chrono>
#include <deque>
#include <system_error>
#include <utility>

#include "bindings/cli/batch/answer.h"
#include "bindings/cli/batch/request_line.h"
#include "bindings/cli/client.h"
#include "bindings/cli/lines.h"

namespace dyn::cli {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

// The window holds the lines that have been read and not yet printed.
constexpr size_t kWindowLines = 16384;
constexpr size_t kWindowBytes = size_t{32} << 20;
// How long lines from a pipe wait for more, so that they reach dynd together.
constexpr milliseconds kGatherTime{5};
// How long a request waits after dynd has said that a quota is used up.
constexpr milliseconds kBusyPause{20};
constexpr size_t kPrintBytes = size_t{64} << 10;

int milliseconds_until(Clock::time_point time) {
  return std::max<int>(0, std::chrono::ceil<milliseconds>(time - Clock::now()).count());
}

struct Job {
  uint64_t line_number;
  size_t line_bytes;
  Request request;
  Answer answer;
  std::string output;  // Empty until the job is done.
};

class Batch {
 public:
  Batch(const std::string& socket, const std::string& path, uint32_t op) : input_(path), client_(socket), op_(op) {}

  void run() {
    try {
      while (!input_.done() || !window_.empty()) step();
    } catch (const std::system_error&) {
      throw;  // A file has failed. After a gap in the output, further lines would be out of place.
    } catch (const std::runtime_error& error) {
      for (Job& job : window_) {
        if (job.output.empty()) job.output = error_line(job.line_number, error.what());
      }
      print_done();
      throw;
    }
    if (!lost_.empty()) throw std::runtime_error(lost_);
  }

 private:
  bool has_room() const { return window_.size() < kWindowLines && window_bytes_ < kWindowBytes; }
  Job& job_of(uint64_t tag) { return window_[tag - first_tag_]; }

  void step() {
    gather();
    submit();
    const auto events = client_.poll(0);
    for (const dyn_event* event : events) receive(*event);
    const bool printed = print_done();
    if (events.empty() && !printed && (starved_ || !window_.empty())) wait();
  }

  void gather() {
    const auto deadline = Clock::now() + kGatherTime;
    starved_ = false;
    while (has_room() && !input_.done() && !starved_) {
      if (const auto line = input_.take()) {
        if (!line->blank()) add(*line);
      } else if (input_.wait(unsent_.empty() ? 0 : milliseconds_until(deadline))) {
        input_.read();
      } else {
        starved_ = true;
      }
    }
  }

  void add(const Line& line) {
    Job& job = window_.emplace_back(Job{line.number, line.text.size()});
    window_bytes_ += job.line_bytes;
    try {
      job.request = parse_request_line(line.checked_text());
      job.request.numbers.op = op_;
      job.request.numbers.tag = first_tag_ + window_.size() - 1;
      unsent_.push_back(job.request.view());
    } catch (const std::runtime_error& error) {
      job.output = error_line(line.number, error.what());
    }
  }

  void submit() {
    if (unsent_.empty() || Clock::now() < resume_time_) return;
    client_.submit(unsent_);
    unsent_.clear();
  }

  void receive(const dyn_event& event) {
    Job& job = job_of(event.tag);
    job.answer.add(event);
    if (event.finish == DYN_FINISH_NONE) return;
    const dyn_result& result = *event.result;
    if (result.status == DYN_BUSY) {
      unsent_.push_back(job.request.view());
      resume_time_ = Clock::now() + kBusyPause;
    } else if (result.status == DYN_OK) {
      job.output = job.answer.line(job.request.numbers, event);
    } else {
      job.output = error_line(job.line_number, view_of(result.error));
      if (result.status == DYN_DISCONNECTED) lost_ = view_of(result.error);
    }
    job.answer = {};
  }

  // Prints the done jobs at the front of the window, and says whether there were any.
  bool print_done() {
    const uint64_t first_tag = first_tag_;
    std::string lines;
    for (; !window_.empty() && !window_.front().output.empty(); first_tag_++) {
      lines += window_.front().output;
      window_bytes_ -= window_.front().line_bytes;
      window_.pop_front();
      if (lines.size() >= kPrintBytes) print(std::exchange(lines, {}));
    }
    print(lines);
    return first_tag_ != first_tag;
  }

  void wait() {
    pollfd sources[] = {{client_.fd(), POLLIN}, {starved_ ? input_.fd() : -1, POLLIN}};
    ::poll(sources, std::size(sources), unsent_.empty() ? -1 : milliseconds_until(resume_time_));
  }

  LineReader input_;
  Client client_;
  uint32_t op_;
  std::deque<Job> window_;
  uint64_t first_tag_ = 0;  // Of the window's first job. The others' follow.
  size_t window_bytes_ = 0;
  std::vector<dyn_request> unsent_;
  Clock::time_point resume_time_;
  bool starved_ = false;  // The window has room, and the input has no whole line yet.
  std::string lost_;      // Why dynd is gone, if it is.
};

}  // namespace

void run_batch(const std::string& socket, const std::string& path, uint32_t op) { Batch(socket, path, op).run(); }

}  // namespace dyn::cli
