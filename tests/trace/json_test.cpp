#include "trace/document/json.h"

#include <cmath>

#include "trace/pickle_writer.h"

namespace vmmref::test {
namespace {

testing::AssertionResult json_is_refused(const std::string& text, std::string_view cause) {
  return is_refused([&] { read_json(text); }, cause);
}

TEST(Json, ReadsWholeNumbersHoweverTheyAreWritten) {
  const Document document = read_json("[18446744073709551615, 1024.0, 1.048576e6, -0.0, -3, -3.0]");
  const Document::Value list = document.root();
  EXPECT_EQ(list[0].natural(), ~std::uint64_t{0});
  EXPECT_EQ(list[1].natural(), 1024U);
  EXPECT_EQ(list[1].real(), 1024.0);
  EXPECT_EQ(list[2].natural(), MiB);
  EXPECT_EQ(list[3].natural(), 0U);
  EXPECT_EQ(list[4].bits(), ~std::uint64_t{2});
  EXPECT_EQ(list[5].bits(), ~std::uint64_t{2});
}

TEST(Json, MakesNoWholeNumberOfWhatIsNotExactlyOne) {
  const Document document =
      read_json("[18446744073709551616, 9007199254740993.0, 0.5, NaN, Infinity, -Infinity]");
  const Document::Value list = document.root();
  EXPECT_EQ(list[0].kind(), Document::Kind::huge);
  for (std::size_t i = 1; i < list.size(); ++i) EXPECT_EQ(list[i].kind(), Document::Kind::real);
  EXPECT_TRUE(std::isnan(list[5].real().value_or(0)));
}

TEST(Json, LeavesStringsAlone) {
  const Document document = read_json(R"({"a\"": " NaN\\", "b": [NaN, " Infinity \u00e9"]})");
  EXPECT_EQ(document.root().find("a\"").value_or(document.root()).text(), " NaN\\");
  EXPECT_EQ(document.root().find("b").value_or(document.root())[1].text(), " Infinity \xc3\xa9");
}

TEST(Json, NamesTheLineAndTheCause) {
  EXPECT_TRUE(json_is_refused("{\n\"a\": NaN,\n}", "line 3, column 1: the JSON is broken"));
  EXPECT_TRUE(json_is_refused("{'a': 1}", "line 1, column 2: the JSON is broken"));
  EXPECT_TRUE(json_is_refused("[1NaN]", "broken"));
  EXPECT_TRUE(json_is_refused("[1e999]", "a number is too large"));
  EXPECT_TRUE(json_is_refused("{}\n{}", "line 2, column 1: more data follows"));
  EXPECT_TRUE(json_is_refused(std::string("{}\0{}", 5), "more data follows"));
}

TEST(Json, RefusesEveryTruncation) {
  const std::string text = R"({"a": [1.5, "b\n", null, {"c": true}]})";
  for (std::size_t size = 1; size < text.size(); ++size) {
    EXPECT_TRUE(json_is_refused(text.substr(0, size), "truncated")) << size;
  }
}

TEST(Json, LimitsNestingAtOnce) {
  EXPECT_EQ(read_json(std::string(100, '[') + std::string(100, ']')).root().size(), 1U);
  EXPECT_TRUE(json_is_refused(std::string(MiB, '['), "column 101: the data is nested more than"));
}

TEST(Json, IsToldFromATitleInBrackets) {
  for (const char* text : {"{\"a\"", " [\n {", "[]", "{"})
    EXPECT_TRUE(looks_like_json(text)) << text;
  for (const char* text : {"[INFO] log", "[2025-01-01]", ""}) EXPECT_FALSE(looks_like_json(text));
}

}  // namespace
}  // namespace vmmref::test
