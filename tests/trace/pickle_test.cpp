#include "trace/document/pickle.h"

#include <gtest/gtest.h>

#include "trace/pickle_writer.h"

namespace vmmref::test {
namespace {

using namespace std::string_literals;
using Kind = Document::Kind;

/// A dict shows only its entry "k".
std::string show(Document::Value value) {
  if (const auto natural = value.natural()) return std::to_string(*natural);
  if (const auto bits = value.bits()) return std::to_string(static_cast<std::int64_t>(*bits));
  if (value.kind() == Document::Kind::real) return std::to_string(value.real().value_or(0));
  if (const auto boolean = value.boolean()) return *boolean ? "True" : "False";
  if (const auto entry = value.find("k")) return "{k:" + show(*entry) + "}";
  if (value.kind() == Kind::string) return "'"s.append(value.text()) + "'";
  if (value.kind() != Kind::list) return std::string(describe(value.kind()));
  std::string text = "[";
  for (std::size_t i = 0; i < value.size(); ++i) text += (i == 0 ? "" : ",") + show(value[i]);
  return text + "]";
}

std::string shown(const std::string& bytes) { return show(read_pickle(bytes).root()); }

testing::AssertionResult refuses(const std::string& bytes, std::string_view cause) {
  return is_refused([&] { read_pickle(bytes); }, cause);
}

TEST(Pickle, ReadsIntegersOfEveryWidth) {
  EXPECT_EQ(shown("(K\xffM\x01\x02J\xfe\xff\xff\xff\x8a\x00\x8a\x01\x80l."s),
            "[255,513,-2,0,-128]");
  EXPECT_EQ(shown("\x8b\x02\0\0\0\xff\0."s), "255");
  EXPECT_EQ(shown(dumps(~std::uint64_t{0})), "18446744073709551615");
  EXPECT_EQ(shown("\x8a\x08\0\0\0\0\0\0\0\x80."s), "-9223372036854775808");
  EXPECT_EQ(shown("\x8a\x09\0\0\0\0\0\0\0\0\x01."s), "a number beyond 64 bits");
  EXPECT_EQ(shown("\x8a\x09\0\0\0\0\0\0\0\0\xff."s), "a number beyond 64 bits");
}

TEST(Pickle, ReadsOtherScalars) {
  EXPECT_EQ(shown("(N\x88\x89G\x3f\xf8\0\0\0\0\0\0t."s), "[None,True,False,1.500000]");
  EXPECT_EQ(shown("(\x8c\x01xX\x01\0\0\0y\x8d\x01\0\0\0\0\0\0\0zC\x01wU\0t."s),
            "['x','y','z','w','']");
}

TEST(Pickle, ReadsTheTextProtocol) {
  EXPECT_EQ(shown("(dp0\nVk\np1\n(lp2\nI-7\naL140259740352512L\naI01\naF0.25\nag1\nas."),
            "{k:[-7,140259740352512,True,0.250000,'k']}");
  EXPECT_EQ(shown("V\xe9\\u20ac\\U0001f600\\u005c\n."), "'\u00e9\u20ac\U0001f600\\'");
  EXPECT_EQ(shown("L99999999999999999999L\n."), "a number beyond 64 bits");
  EXPECT_TRUE(refuses("I1x\n.", "misspelt"));
  EXPECT_TRUE(refuses("V\\u12\n.", "misspelt"));
}

TEST(Pickle, ReadsTuplesAndSetsAsLists) {
  EXPECT_EQ(shown("()K\1\x85K\1K\2\x86K\1K\2K\3\x87\x8f(K\4\x90(K\5\x91l."),
            "[[],[1],[1,2],[1,2,3],[4],[5]]");
}

TEST(Pickle, FollowsFramesAndTheMemo) {
  EXPECT_EQ(shown("\x80\x05\x95\x0f\0\0\0\0\0\0\0(K\7\x94K\6\x94h\0j\1\0\0\0l."s), "[7,6,7,6]");
  EXPECT_EQ(shown("(K\1"
                  "2K\2"
                  "0(K\3"
                  "1l."),
            "[1,1]");
}

TEST(Pickle, TheLastOfTwoEqualKeysWins) {
  EXPECT_EQ(shown(dumps(dict({{"k", 1}, {"other", 2}, {"k", 3}}))), "{k:3}");
}

TEST(Pickle, KeepsOrderInAListThatGrowsBetweenOtherValues) {
  std::string code = "]";
  for (int i = 0; i < 3000; ++i) code += list({i}).code + "a";
  const Document document = read_pickle(code + ".");
  ASSERT_EQ(document.root().size(), 3000U);
  for (std::size_t i = 0; i < 3000; ++i) ASSERT_EQ(document.root()[i][0].natural(), i);
}

TEST(Pickle, RefusesAGlobalAndNamesIt) {
  EXPECT_TRUE(refuses("cos\nsystem\n(Vtrue\ntR.", "names the global 'os.system'"));
  EXPECT_TRUE(refuses("(ios\nsystem\n.", "names the global 'os.system'"));
  EXPECT_TRUE(refuses("\x80\x04\x8c\x05posix\x94\x8c\x06system\x94\x93.", "'posix.system'"));
  EXPECT_TRUE(refuses("cos\n\033[2J\n.", "'os.\\x1b[2J'"));
}

TEST(Pickle, RefusesEveryOtherWayToAnObject) {
  for (const char code : "Rbo\x81\x92\x82\x83\x84PQ"s) {
    EXPECT_TRUE(refuses("NN"s + code + ".", "could run code")) << code;
  }
  EXPECT_TRUE(refuses("\x97.", "out-of-band"));
  EXPECT_TRUE(refuses("\x80\x06N.", "protocol 6"));
}

TEST(Pickle, RefusesEveryTruncation) {
  const std::string whole = dumps(dict({{"k", list({1, GiB, "text", Pickled::raw("I12\n")})}}));
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_TRUE(refuses(whole.substr(0, size), "truncated")) << size;
  }
  EXPECT_TRUE(refuses("\x8d\xff\xff\xff\xff\xff\xff\xff\xff.", "truncated"));
}

TEST(Pickle, RefusesBrokenInstructions) {
  EXPECT_TRUE(refuses("N\xff.", "corrupt at byte 1: 0xff is not an instruction"));
  EXPECT_TRUE(refuses(".", "exactly one value"));
  EXPECT_TRUE(refuses("NN.", "exactly one value"));
  EXPECT_TRUE(refuses("]Ne.", "lacks its mark"));
  EXPECT_TRUE(refuses("(Ne.", "lacks its operands"));
  EXPECT_TRUE(refuses("](Na.", "lacks its operands"));
  EXPECT_TRUE(refuses("}Na.", "treats a dictionary as a list"));
  EXPECT_TRUE(refuses("}(Nu.", "a key has no value"));
  EXPECT_TRUE(refuses("Nq\5h\4.", "has not stored"));
  EXPECT_TRUE(refuses("Nr\xff\xff\xff\xff.", "out of range"));
}

TEST(Pickle, AllowsPaddingButNotASecondPickle) {
  EXPECT_EQ(shown(dumps(1) + "\0\0\n"s), "1");
  EXPECT_TRUE(refuses(dumps(1) + dumps(2), "followed by 8 more bytes"));
}

TEST(Pickle, RefusesAValueThatContainsItself) {
  EXPECT_TRUE(refuses("]q\1h\1a.", "refers to itself"));
  EXPECT_TRUE(refuses("]q\1" + dict({{"k", recalled(1)}}).code + "a.", "refers to itself"));
}

TEST(Pickle, LimitsNestingHoweverItIsBuilt) {
  EXPECT_NO_THROW(read_pickle("N" + std::string(kMaxDocumentDepth, '\x85') + "."));
  EXPECT_TRUE(refuses("N" + std::string(kMaxDocumentDepth + 1, '\x85') + ".", "nested"));
  EXPECT_TRUE(refuses("N" + std::string(200'000, '\x85') + ".", "nested"));
  EXPECT_TRUE(refuses(std::string(200'000, '('), "nested"));

  // The second chain ends in the first, which has been measured by then.
  const std::string chain(60, '\x85');
  EXPECT_TRUE(refuses("(N" + chain + "q\1h\1" + chain + "l.", "nested"));
}

TEST(Pickle, RefusesSharingThatDoublesAtEveryLevel) {
  std::string code = "N";
  for (int level = 0; level < 80; ++level) code += "2\x86";
  EXPECT_TRUE(refuses(code + ".", "shared references expand"));
}

TEST(Pickle, AcceptsOneDeepStackSharedByEveryEvent) {
  const Pickled frame = dict({{"name", "f"}, {"filename", "a.py"}, {"line", 1}});
  std::vector<Pickled> events(20'000, dict({{"frames", recalled(0)}}));
  events[0] = dict({{"frames", stored(list(std::vector(1000, frame)), 0)}});
  const Document document = read_pickle(dumps(list(events)));
  const auto first = document.root()[0].find("frames");
  const auto last = document.root()[19'999].find("frames");
  ASSERT_TRUE(first && last);
  EXPECT_EQ(last->size(), 1000U);
  EXPECT_EQ(last->id(), first->id());
}

TEST(Pickle, ExplainsFilesFromTorchSave) {
  for (const std::string& bytes :
       {"PK\3\4\0\0"s, "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\x02"s}) {
    EXPECT_TRUE(looks_like_pickle(bytes));
    EXPECT_TRUE(refuses(bytes, "torch.save"));
  }
}

TEST(Pickle, IsToldFromOtherFormats) {
  for (const char* bytes : {"\x80\x02}", "(dp0\n", "]q", "cposix\nsystem\np0\n"}) {
    EXPECT_TRUE(looks_like_pickle(bytes)) << bytes;
  }
  for (const char* bytes : {"", "vmmref-program 1\n", "capacity 8MiB\n", "compact\ntrim\nprobe 1",
                            "{\"segments\": []}", "Thread,Time,Action"}) {
    EXPECT_FALSE(looks_like_pickle(bytes)) << bytes;
  }
}

}  // namespace
}  // namespace vmmref::test
