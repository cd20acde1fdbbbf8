// Streamed text equals the text of the whole, with stop strings and with bytes that are not UTF-8.
#include "daemon/text/text_stream.h"

#include <rapidcheck.h>

#include "tests/daemon/text/fixtures.h"

namespace dyn {
namespace {

const Tokenizer& tokenizer() {
  static const Tokenizer loaded = Tokenizer::load(reference("digits"));
  return loaded;
}

// One token for each byte.
Tokens byte_tokens(std::string_view bytes) {
  static const auto table = [] {
    std::array<int32_t, 256> tokens{};
    for (int32_t token = 0; token < 256; ++token) tokens[static_cast<uint8_t>(tokenizer().bytes(token)[0])] = token;
    return tokens;
  }();
  Tokens tokens;
  for (const uint8_t byte : bytes) tokens.push_back(table[byte]);
  return tokens;
}

struct Output {
  std::string text;
  std::string stop;
  bool operator==(const Output&) const = default;
};

void PrintTo(const Output& output, std::ostream* out) { *out << output.text << " | " << output.stop; }

Output stream(const Tokens& tokens, const std::vector<std::string>& stops = {}) {
  TextStream stream(tokenizer(), std::vector<std::string_view>(stops.begin(), stops.end()));
  Output output;
  for (const int32_t token : tokens) {
    std::string piece;
    const bool stopped = stream.push(token, piece);
    EXPECT_EQ(stopped, !stream.stop().empty());
    check_utf8(piece, "a piece");
    output.text += piece;
  }
  const bool stopped = stream.finish(output.text);
  output.stop = stream.stop();
  EXPECT_EQ(stopped, !output.stop.empty());
  return output;
}

// The JSON library's lossy decoder is independent of ours.
std::string repaired(const std::string& bytes) {
  return Json::parse(Json(bytes).dump(-1, ' ', false, Json::error_handler_t::replace));
}

Output cut_whole(const std::string& text, const std::vector<std::string>& stops) {
  std::pair<size_t, std::string> earliest(text.size(), "");
  for (const std::string& stop : stops) earliest = std::min(earliest, {text.find(stop), stop});
  return {text.substr(0, earliest.first), earliest.second};
}

rc::Gen<std::string> joined(const std::vector<std::string>& parts, size_t fewest, size_t most) {
  return rc::gen::exec([=] {
    std::string text;
    for (size_t left = *rc::gen::resize(100, rc::gen::inRange(fewest, most + 1)); left > 0; --left) {
      text += *rc::gen::elementOf(parts);
    }
    return text;
  });
}

void check_often(const char* what, const std::function<void()>& property) {
  EXPECT_TRUE(rc::check(what, [&] {
    for (int i = 0; i < 30; ++i) property();
  }));
}

TEST(TextStream, CutsWhereASearchOfTheWholeTextWould) {
  check_often("however the text is cut into tokens", [] {
    const std::vector<std::string> parts = {"a", "a", "b", "ab", "你", "\uFFFD"};
    const std::string text = *joined(parts, 0, 20);
    const auto stops = *rc::gen::container<std::vector<std::string>>(*rc::gen::element(1, 2, 5), joined(parts, 1, 5));
    RC_ASSERT(stream(byte_tokens(text), stops) == cut_whole(text, stops));
    RC_ASSERT(stream(tokenizer().encode(text, kNoLimit), stops) == cut_whole(text, stops));
  });
}

TEST(TextStream, RepairsBytesAsALossyDecoderOfTheWholeWould) {
  check_often("with bytes from each edge of UTF-8's ranges", [] {
    const std::string bytes = *joined({"a", "\x7F", "\x80", "\x8F", "\x90", "\x9F", "\xA0", "\xBF", "\xC1", "\xC2",
                                       "\xDF", "\xE0", "\xE1", "\xED", "\xEF", "\xF0", "\xF1", "\xF4", "\xF5"},
                                      0, 12);
    RC_ASSERT(stream(byte_tokens(bytes)).text == repaired(bytes));
    RC_ASSERT(stream(byte_tokens(bytes), {"a\uFFFD"}) == cut_whole(repaired(bytes), {"a\uFFFD"}));
  });
}

TEST(TextStream, GivesTheTextOfAnyTokensButSpecialOnes) {
  check_often("with ids past the tokenizer's too", [] {
    const auto any_token = rc::gen::resize(100, rc::gen::inRange<int32_t>(0, tokenizer().size() + 20));
    const auto tokens = *rc::gen::container<Tokens>(12, any_token);
    std::string bytes;
    for (const int32_t token : tokens) bytes += tokenizer().is_special(token) ? "" : tokenizer().bytes(token);
    RC_ASSERT(stream(tokens).text == repaired(bytes));
  });
}

TEST(TextStream, EndsAtTheStopThatStartsFirst) {
  EXPECT_EQ(stream(byte_tokens("there"), {"re", "he"}), (Output{"t", "he"}));
  EXPECT_EQ(stream(byte_tokens("xabcd"), {"bc", "abcd"}), (Output{"x", "abcd"}));
  EXPECT_EQ(stream(byte_tokens("xabc"), {"bc", "abcd"}), (Output{"xa", "bc"}));
  EXPECT_EQ(stream(tokenizer().encode("a<|end|>b", 9), {"ab"}), (Output{"", "ab"}));
}

TEST(TextStream, HoldsBackOnlyWhatCouldStillBeAStop) {
  const std::string_view stops[] = {"END"};
  TextStream stream(tokenizer(), stops);
  std::vector<std::string> pieces;
  for (const int32_t token : byte_tokens("aENbéEN")) EXPECT_FALSE(stream.push(token, pieces.emplace_back()));
  EXPECT_FALSE(stream.finish(pieces.emplace_back()));
  EXPECT_THAT(pieces, testing::ElementsAre("a", "", "", "ENb", "", "é", "", "", "EN"));
}

TEST(TextStream, StopsWithTheTokenThatCompletesTheStop) {
  const std::string_view stops[] = {"ab", "abc"};
  TextStream stream(tokenizer(), stops);
  std::string text;
  EXPECT_FALSE(stream.push(byte_tokens("a")[0], text));
  EXPECT_TRUE(stream.push(byte_tokens("b")[0], text));
}

TEST(TextStream, TakesStopsUpToItsLimits) {
  const std::string nearly(kMaxStopBytes - 1, 'a');
  EXPECT_EQ(stream(byte_tokens(nearly + nearly + "b"), {nearly + "b"}), (Output{nearly, nearly + "b"}));
  EXPECT_EQ(stream(byte_tokens("ba"), std::vector<std::string>(kMaxStops, "a")), (Output{"b", "a"}));

  EXPECT_THAT([&] { stream({}, {nearly, "bc"}); }, FailsWith("have 16385 bytes; the limit is 16384"));
  EXPECT_THAT([] { stream({}, std::vector<std::string>(kMaxStops + 1, "a")); }, FailsWith("257 stop strings"));
  EXPECT_THAT([] { stream({}, {"a", ""}); }, FailsWith("a stop string is empty"));
  EXPECT_THAT([] { stream({}, {"a\xED\xA0\x80"}); }, FailsWith("a stop string is not valid UTF-8 at byte 1"));
}

}  // namespace
}  // namespace dyn
