// The program `dyn`: its commands and their flags.
#include <fcntl.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <csignal>
#include <sstream>

#include "bindings/cli/batch/batch.h"
#include "bindings/cli/bench/bench.h"
#include "bindings/cli/chat.h"
#include "bindings/cli/fail.h"
#include "bindings/cli/file.h"
#include "bindings/cli/pull/pull.h"
#include "bindings/cli/status.h"

namespace dyn::cli {
namespace {

constexpr int kUsageExit = 2;
constexpr int kClosedPipeExit = 128 + SIGPIPE;

constexpr const char* kLinesHelp = R"(Each line is a JSON object with one of
  "prompt": "text"    "tokens": [1, 2]    "messages": [{"role": "user", "content": "text"}]
and any of max_tokens, temperature, top_p, top_k, seed, stop, stop_token_ids, ignore_eos,
logprobs, prompt_logprobs, priority, tenant and model.
A line that fails gives {"error": "line N: ..."}, and the others still run.)";

constexpr const char* kPullHelp = R"(Prints the model's folder. A model that is already cached needs no network.
Follows HF_HOME, HF_HUB_CACHE, HF_TOKEN, HF_ENDPOINT and HF_HUB_OFFLINE.)";

struct Arguments {
  std::string socket;
  std::string file = "-";
  std::vector<std::string> words;
  bool raw = false;
  bool json = false;
  ChatOptions chat;
  PullOptions pull;
  BenchOptions bench;
  Workload custom{"custom", 1, 0, 128, 128};
};

// Strictly decimal and in range. CLI11's own numbers read 010 as 8, and let -1 wrap round.
template <typename T>
T parse_number(const char* flag, const std::string& text, T low, T high) {
  T value{};
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, value);
  if (error == std::errc() && end == last && value >= low && value <= high) return value;
  const char* kind = std::is_integral_v<T> ? "an integer" : "a number";
  throw CLI::ValidationError(flag, fmt::format("expected {} from {} to {}, not {}", kind, low, high, text));
}

template <typename T>
CLI::Option* add_number(CLI::App& command, const char* flag, T& value, std::type_identity_t<T> low,
                        std::type_identity_t<T> high, const char* help) {
  const auto store = [=, &value](const std::string& text) { value = parse_number(flag, text, low, high); };
  return command.add_option_function<std::string>(flag, store, help)->type_name(std::is_integral_v<T> ? "N" : "X");
}

// Hands over each value as it was typed. CLI11's own lists give a meaning to "[a,b]", "{}" and "%%".
CLI::Option* add_list(CLI::App& command, const char* name, const char* help,
                      const std::function<void(std::string)>& add) {
  return command.add_option(name)->description(help)->type_name("TEXT")->take_all()->each(add);
}

void add_text(CLI::App& command, const char* flag, std::optional<std::string>& value, const char* help) {
  command.add_option_function<std::string>(
      flag, [&value](const std::string& text) { value = text; }, help);
}

void add_socket(CLI::App& command, Arguments& arguments) {
  command.add_option("--socket", arguments.socket, "dynd's socket (default: $DYN_SOCKET, then the usual places)")
      ->type_name("PATH");
}

CLI::App& add_command(CLI::App& app, Arguments& arguments, const char* name, const char* help) {
  CLI::App& command = *app.add_subcommand(name, help);
  add_socket(command, arguments);
  return command;
}

void add_chat_options(CLI::App& command, ChatOptions& options) {
  Request& request = options.request;
  dyn_request& numbers = request.numbers;
  add_text(command, "--system", options.system, "A system message");
  add_number(command, "--max-tokens", numbers.max_tokens, 0, INT32_MAX, "Stop after this many tokens");
  add_number(command, "--temperature", numbers.temperature, 0, 1e6, "0 is greedy");
  add_number(command, "--top-k", numbers.top_k, 0, INT32_MAX, "Sample from the k likeliest tokens; 0 keeps all");
  add_number(command, "--top-p", numbers.top_p, 0, 1, "Sample from the likeliest tokens that make up this probability");
  add_number(command, "--seed", numbers.seed, 0, DYN_RANDOM_SEED - 1, "Make sampling repeatable");
  add_list(command, "--stop", "Stop before this text; may be repeated",
           [&](const std::string& text) { request.stop.push_back(text); });
  add_list(command, "--stop-token-id", "Stop at this token; may be repeated", [&](const std::string& text) {
    request.stop_tokens.push_back(parse_number("--stop-token-id", text, 0, INT32_MAX));
  })->type_name("N");
  command.add_flag_callback(
      "--ignore-eos", [&numbers] { numbers.flags |= DYN_IGNORE_EOS; }, "Go on past the end of the answer");
  add_number(command, "--priority", numbers.priority, -INT32_MAX, INT32_MAX, "Higher runs first");
  add_text(command, "--tenant", request.tenant, "Share cached prefixes only with requests of this label");
  add_text(command, "--model", request.model, "Fail unless dynd serves this model");
  command.footer("Sampling values that are not given come from the model's generation_config.json.");
}

void add_run(CLI::App& app, Arguments& arguments) {
  CLI::App& run = add_command(app, arguments, "run", "Stream the answer to one prompt");
  const auto add_word = [&](const std::string& word) { arguments.words.push_back(word); };
  // A positional takes words until it has the least that it expects, and take_all() lets it have fewer.
  add_list(run, "prompt", "The prompt (default: standard input)", add_word)->expected(1 << 24, -1);
  add_chat_options(run, arguments.chat);
  run.add_flag("--raw", arguments.raw, "Continue the text as it stands, with no chat template")->excludes("--system");
  run.callback([&] { run_prompt(arguments.socket, arguments.chat, arguments.words, arguments.raw); });
}

void add_chat(CLI::App& app, Arguments& arguments) {
  CLI::App& chat =
      add_command(app, arguments, "chat", "Converse, a line a turn; Ctrl-C stops an answer, Ctrl-D leaves");
  add_chat_options(chat, arguments.chat);
  chat.callback([&] { run_chat(arguments.socket, arguments.chat); });
}

void add_lines_command(CLI::App& app, Arguments& arguments, const char* name, uint32_t op, const char* help) {
  CLI::App& command = add_command(app, arguments, name, help);
  command.add_option("file", arguments.file, "JSON Lines (default: standard input)")->type_name("PATH");
  command.footer(kLinesHelp);
  command.callback([&arguments, op] { run_batch(arguments.socket, arguments.file, op); });
}

void add_status(CLI::App& app, Arguments& arguments) {
  CLI::App& status = add_command(app, arguments, "status", "Show dynd and its workers, once it serves");
  status.add_flag("--json", arguments.json, "Print one JSON object");
  status.callback([&] { print_status(arguments.socket, arguments.json); });
}

void add_pull(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, "pull", "Download a model into Hugging Face's cache");
  PullOptions& options = arguments.pull;
  command.get_option("--socket")->description("Not used: a pull needs no dynd");
  command.add_option("model", options.model, "Its name on the Hub")->required()->type_name("ORG/NAME");
  command.add_option("--revision", options.revision, "A branch, tag or commit (default: main)");
  command.add_flag("--refresh", options.refresh,
                   "Ask the Hub for the revision's latest commit, and check cached files");
  command.footer(kPullHelp);
  command.callback([&options] { print(pull(options) + "\n"); });
}

std::string workloads_help() {
  std::string help = "Workloads (requests at once; shared, own prompt and output tokens):\n";
  for (const Workload& workload : kWorkloads) {
    help += fmt::format("  {:<8} {:>3} {:>6} {:>6} {:>6}\n", workload.name, workload.requests, workload.shared_tokens,
                        workload.prompt_tokens, workload.output_tokens);
  }
  return help + "The rate is of output tokens, or of prompt tokens where the output is one token.";
}

void add_bench(CLI::App& app, Arguments& arguments) {
  constexpr int32_t kMost = 1 << 24;
  CLI::App& bench = add_command(app, arguments, "bench", "Measure tokens a second, of dynd or of an OpenAI server");
  BenchOptions& options = arguments.bench;
  Workload& custom = arguments.custom;
  bench.add_option("workload", options.names, "Which to run (default: all, unless a custom one is given)");
  bench.add_option("--url", options.url, "Measure this server's /v1/completions in place of dynd");
  bench.add_option("--api-key", options.api_key, "For --url")->envname("DYN_API_KEY");
  bench.add_option("--model", options.model, "The model's name (default: the first that is served)");
  add_number(bench, "--runs", options.runs, 1, kMost, "Timed runs of each workload (default: 3)");
  add_number(bench, "--warmups", options.warmups, 0, kMost, "Untimed runs before them (default: 1)");
  add_number(bench, "--vocabulary", options.vocabulary, 2, kMost, "Token ids stay below this (default: 32000)");
  bench.add_flag("--json", options.json, "Print one JSON object for each workload");
  const std::array shape = {
      add_number(bench, "--requests", custom.requests, 1, kMost, "Requests at once (default: 1)"),
      add_number(bench, "--shared-tokens", custom.shared_tokens, 0, kMost, "Prompt tokens in common (default: 0)"),
      add_number(bench, "--prompt-tokens", custom.prompt_tokens, 1, kMost, "Each prompt's own tokens (default: 128)"),
      add_number(bench, "--output-tokens", custom.output_tokens, 1, kMost, "Output tokens of each (default: 128)")};
  for (CLI::Option* option : shape) option->group("A custom workload");
  bench.footer(workloads_help());
  bench.callback([&, shape] {
    if (std::ranges::any_of(shape, &CLI::Option::count)) options.custom = custom;
    run_bench(arguments.socket, options);
  });
}

int run(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("The command-line client of dynd, the LLM inference daemon.", "dyn");
  app.set_version_flag("--version", fmt::format("dyn {}", dyn_version()));
  app.require_subcommand(0, 1);
  add_socket(app, arguments);
  add_run(app, arguments);
  add_chat(app, arguments);
  add_lines_command(app, arguments, "batch", DYN_GENERATE,
                    "Run JSON Lines of requests; print a line for each, in order");
  add_lines_command(app, arguments, "tokenize", DYN_TOKENIZE,
                    "Print the tokens that the model would get for each line");
  add_pull(app, arguments);
  add_status(app, arguments);
  add_bench(app, arguments);
  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A command");
  } catch (const CLI::Success& help) {
    std::ostringstream text;
    app.exit(help, text);
    print(text.str());
  } catch (const CLI::ParseError& error) {
    const auto commands = app.get_subcommands();
    report(fmt::format("{} (see dyn {}--help)", error.what(), commands.empty() ? "" : commands[0]->get_name() + " "));
    return kUsageExit;
  }
  return 0;
}

// Otherwise the next file opened, such as dynd's socket, would take a closed stream's place.
void occupy_closed_streams() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);
  }
}

}  // namespace
}  // namespace dyn::cli

int main(int argc, char** argv) {
  dyn::cli::occupy_closed_streams();
  std::signal(SIGPIPE, SIG_IGN);
  try {
    return dyn::cli::run(argc, argv);
  } catch (const std::exception& error) {
    // A reader that has seen enough, such as head, needs no message.
    const auto* system = dynamic_cast<const std::system_error*>(&error);
    if (system != nullptr && system->code() == std::errc::broken_pipe) return dyn::cli::kClosedPipeExit;
    dyn::cli::report(error.what());
    return 1;
  }
}
