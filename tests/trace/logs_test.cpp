#include <fmt/core.h>

#include "trace/load.h"
#include "trace/pickle_writer.h"
#include "trace/table/table_numbers.h"

namespace vmmref::test {
namespace {

constexpr const char* kRmmHeader = "Thread,Time,Action,Pointer,Size,Stream\n";
constexpr const char* kPaddleHeader =
    "Allocator_Instance\tIs_Allocate\tSeq_ID\tReq_Size\tCur_Alloc\tCur_Rsrv";

Trace log_trace(const std::string& text) { return load_bytes(text).trace.value_or(Trace{}); }

/// "=8" is live from the start, "+8" is allocated, "-8" freed and "!8" fails; "@1" is a stream.
std::string log_story(const std::string& text) {
  const Trace trace = log_trace(text);
  std::string story;
  const auto add = [&](char sign, const auto& request) {
    story += fmt::format("{}{}{}", story.empty() ? "" : " ", sign, request.bytes);
    if (request.stream != 0) story += fmt::format("@{}", request.stream);
  };
  for (std::size_t i = 0; i < trace.initial_blocks; ++i) add('=', trace.blocks[i]);
  for (const Trace::Event& event : trace.events) {
    if (event.kind == Trace::Event::Kind::failure) {
      add('!', trace.failures[event.index]);
    } else {
      add(event.kind == Trace::Event::Kind::alloc ? '+' : '-', trace.blocks[event.index]);
    }
  }
  return story;
}

std::string log_notes(const std::string& text) {
  std::string notes;
  for (const std::string& warning : log_trace(text).warnings) notes += warning + "\n";
  return notes;
}

bool log_warns(const std::string& text, std::string_view words) {
  return log_notes(text).find(words) != std::string::npos;
}

testing::AssertionResult log_is_refused(const std::string& text, std::string_view cause) {
  return is_refused([&] { load_bytes(text); }, cause);
}

std::string rmm(std::initializer_list<const char*> rows) {
  std::string text = kRmmHeader;
  for (const char* row : rows) text += fmt::format("7,09:15:02.000101,{}\n", row);
  return text;
}

/// As Paddle writes it, without a last line end. Spaces in the rows become tabs.
std::string paddle(std::initializer_list<const char*> rows) {
  std::string text = kPaddleHeader;
  for (const char* row : rows) text += fmt::format("\n{} 3145728 4194304", row);
  std::replace(text.begin(), text.end(), ' ', '\t');
  return text;
}

TEST(RmmLog, ReadsWhatRelease2510WroteOnTheStandIns) {
  const std::string log =
      "Thread,Time,Action,Pointer,Size,Stream\n"
      "32469,15:10:55.164430,allocate,0x100000000,3145728,0\n"
      "32469,15:10:55.164528,allocate,0x100400000,1000,0x120\n"
      "32469,15:10:55.164534,allocate,(nil),0,0x2\n"
      "32469,15:10:55.164540,free,(nil),0,0x2\n"
      "32469,15:10:55.164549,free,0x100000000,3145728,0\n"
      "32469,15:10:55.164666,allocate failure,(nil),1099511627776,0x1\n"
      "32469,15:10:55.164686,free,0x100400000,1000,0x120\n";
  EXPECT_EQ(log_story(log), "+3145728 +1000@1 -3145728 !1099511627776@2 -1000@1");
  EXPECT_EQ(log_notes(log), "");
}

TEST(RmmLog, FollowsTheRowsWithTheirStreams) {
  const std::string text =
      rmm({"allocate,0x7f00,100,0", "allocate,0x8000,200,0x55aa", "free,0x7f00,100,0x55aa",
           "allocate failure,(nil),900,0x2", "allocate,0x7f00,300,(nil)"});
  EXPECT_EQ(log_story(text), "+100 +200@1 -100 !900@2 +300");
  EXPECT_EQ(log_trace(text).blocks[1].address, 0x8000U);
  EXPECT_EQ(log_trace(text).source_events, 5U);
  EXPECT_EQ(log_notes(text), "");
}

TEST(RmmLog, LeavesOutEmptyBlocksEvenAtALiveAddress) {
  EXPECT_EQ(log_story(rmm({"allocate,(nil),0,0", "free,(nil),0,0", "allocate,0x10,8,0",
                           "allocate,0x10,0,0", "free,0x10,0,0", "free,0x20,0,0"})),
            "+8");
}

TEST(RmmLog, StartsWithTheBlocksThatItOnlyFrees) {
  const std::string text =
      rmm({"allocate,0x10,8,0", "free,0x90,64,0", "free,0x50,32,0", "free,0x10,8,0"});
  EXPECT_EQ(log_story(text), "=32 =64 +8 -64 -32 -8");
  EXPECT_EQ(peak_requested_bytes(log_trace(text)), 104U);
  EXPECT_TRUE(log_warns(text, "starts late"));
}

TEST(RmmLog, RepairsAnAddressAllocatedOrFreedTwice) {
  const std::string text =
      rmm({"allocate,0x10,8,0", "allocate,0x10,4,0", "free,0x10,5,0", "free,0x10,4,0"});
  EXPECT_EQ(log_story(text), "+8 -8 +4 -4");
  for (const char* words : {"still in use", "already free", "not their allocation's"}) {
    EXPECT_TRUE(log_warns(text, words)) << words;
  }
}

TEST(RmmLog, ReadsJoinedLogsByTheirOwnHeaders) {
  const std::string text =
      rmm({"allocate,0x10,8,0"}) + "\xef\xbb\xbfSize,Pointer,Action\n8,10,free\n";
  EXPECT_EQ(log_story(text), "+8 -8");
  EXPECT_TRUE(log_warns(text, "again in line 3"));
}

TEST(RmmLog, RefusesEveryCutInTheLastRow) {
  const std::string text = rmm({"allocate,0x10,8,0x55aa", "free,0x10,8,0x55aa"});
  for (std::size_t size = text.rfind("7,") + 1; size < text.size() - 1; ++size) {
    EXPECT_TRUE(log_is_refused(text.substr(0, size), "line 3: ")) << size;
    EXPECT_TRUE(log_is_refused(text.substr(0, size), "truncated")) << size;
  }
  EXPECT_EQ(log_story(text.substr(0, text.size() - 1)), "+8@1 -8@1");
}

TEST(RmmLog, LimitsSizes) {
  EXPECT_TRUE(log_is_refused(rmm({"allocate,0x10,3TiB,0"}), "line 2: a block of"));
  EXPECT_EQ(log_story(rmm({"allocate failure,(nil),18446744073709551615,0"})),
            "!9223372036854775807");
  std::string text = "Action,Pointer,Size\n";
  for (int i = 1; i <= 513; ++i)
    text += fmt::format("{},{},2TiB\n", i < 300 ? "allocate" : "free", i);
  EXPECT_TRUE(log_is_refused(text, "1024TiB is live at once"));
}

TEST(PaddleTable, FreesByIdAndKeepsTheRequestedSize) {
  const std::string text = paddle({"9 Allocate 0 1000", "9 Allocate 1 10", "9 Free 0 1024"});
  EXPECT_EQ(log_story(text), "+1000 +10 -1000");
  EXPECT_EQ(log_notes(text), "");
}

TEST(PaddleTable, KeepsTheIdsOfInstancesApart) {
  const std::string text = paddle({"8 Allocate 1 10", "9 Allocate 1 20", "8 Free 1 256"});
  EXPECT_EQ(log_story(text), "+10 +20 -10");
  EXPECT_TRUE(log_warns(text, "2 allocator instances"));
}

TEST(PaddleTable, TakesEachFreeWithoutAnAllocationAsAnOlderBlock) {
  EXPECT_EQ(log_story(paddle({"9 Allocate 0 1000", "9 Free 0 256", "9 Free 0 1024", "9 Free 0 512",
                              "9 Free 7 768"})),
            "=256 =512 =768 +1000 -256 -1000 -512 -768");
}

TEST(PaddleTable, TakesARoundedInstanceUntilItMatters) {
  EXPECT_EQ(log_story(paddle({"9.4E+13 Allocate 1 10", "9.4E+13 Free 1 256"})), "+10 -10");
  EXPECT_TRUE(log_is_refused(paddle({"9.4E+13 Allocate 1 10", "9.4E+13 Allocate 1 20"}),
                             "line 3: Allocator_Instance '9.4E+13' has lost digits"));
}

TEST(PaddleTable, MakesNoNewInstanceOfASpoiledCell) {
  EXPECT_EQ(log_story(paddle({"9 Allocate 1 10", "9.0 Free 1 256"})), "+10 -10");
  EXPECT_TRUE(log_is_refused(paddle({"9 Allocate 1 10", "#N/A Free 1 256"}),
                             "line 3: Allocator_Instance '#N/A' is unlike the earlier '9'"));
}

TEST(Table, TellsASpreadsheetsErrorFromAComment) {
  EXPECT_EQ(log_story(rmm({}) + "#REF!,9,allocate,0x10,8,0\n#7,9,free,0x10,8,0\n####\n"), "+8");
}

TEST(PaddleTable, RefusesEveryCutInTheLastRow) {
  const std::string text = paddle({"9 Allocate 0 1000"}) + "\n9\tAllocate\t1\t8\t9000000\t12582912";
  for (std::size_t size = text.rfind('\n') + 2; size < text.size(); ++size) {
    EXPECT_TRUE(log_is_refused(text.substr(0, size), "truncated")) << size;
  }
  EXPECT_EQ(log_story(text), "+1000 +8");
}

TEST(Table, ReadsWhatEditorsAndSpreadsheetsSave) {
  for (const char* text : {
           "\xef\xbb\xbfSize,ACTION,pointer\r\n2048,Allocate,0x1A\r\n2048,FREE,1a\r\n",
           "sep=;\nMy log;;;\n\nAction;Pointer;Size;;\n;;;;\nallocate;1a;2.048;;\nfree;1a;2 "
           "KiB;;\n",
           "sep=~\nAction~Pointer~Size\rallocate~1a~2048\rfree~1a~2048\r",
           "[INFO] action, size\nAction\tPointer\tSize (bytes)\n allocate "
           "\t001a\t2kb\nfree\t1a\t2048.0\n",
           ",Action,Pointer,Size,Note\n0,allocate,=\"1a\",\"2,048\",\"a,\n\"\"b\"\"\"\n1,free,'1a,"
           "2048\n",
           "\"Action,Pointer,Size\"\n\"allocate,1a,2048\"\n# a comment\n\"free,1a,2048\"",
           "Action    Pointer  Size \nallocate  0x1a \t 2048\n  free    0x1a     2048  \n",
           "| Action | Pointer | Size |\n|---|---|---|\n| allocate | 1a | 2048 |\n| free | 1a | "
           "2048 |",
       }) {
    EXPECT_EQ(log_story(text), "+2048 -2048") << text;
  }
}

TEST(Table, NamesTheLineAndTheCause) {
  const std::string head = "Action,Pointer,Size\n";
  const std::vector<std::pair<std::string, const char*>> cases{
      {"\nThread,Time,Action,Size\n", "line 2: the header lacks the column 'Pointer'"},
      {"Action,Pointer,Size,size\n", "line 1: the header names 'Size' twice"},
      {"Action,Pointer,Size", "line 1: the file ends within the header"},
      {"free,0x1a,8\n" + head, "line 1: a row of data comes before the header in line 2"},
      {head + "allocate,1a,2,048\n", "line 2: cell 4, '048', has no column"},
      {head + "allocate,1a\nfree,1a,8\n", "line 2: the row that starts with 'allocate' has only 2"},
      {head + "allocate,1a,\n", "line 2: Size is empty"},
      {head + "\nTotal\033,,8\n", "line 3: Action 'Total\\x1b' is none of"},
      {head + "allocate,1a,\"8\nfree,1a,8\n", "line 2: a quote is never closed"},
      {head + "allocate,1a,\"8\"0\n", "line 2: a cell goes on after its closing quote"},
      {head + "allocate,1a,1.07E+09\n", "line 2: Size '1.07E+09' has lost digits"},
      {head + "allocate,3.02E+08,8\n", "line 2: Pointer '3.02E+08' has lost digits"},
      {head + std::string(70000, ','), "line 2: the row has more than 65536 cells"},
  };
  for (const auto& [text, cause] : cases) EXPECT_TRUE(log_is_refused(text, cause));
}

TEST(Table, LetsTheColumnSayWhatASeparatorMeans) {
  const std::string text = "Action;Pointer;Size\nallocate;1;512.000\nallocate;2;";
  EXPECT_EQ(log_story(text + "1.024\n"), "+512000 +1024");
  EXPECT_EQ(log_story(text + "1024.000\n"), "+512 +1024");
  EXPECT_TRUE(log_is_refused(text + "8\n", "line 2: Size '512.000' could have thousands"));
  EXPECT_TRUE(log_is_refused(text + "1.024\nfree;2;1024.000\n", "could have thousands"));
}

TEST(Table, WarnsWhereACutCannotBeSeen) {
  EXPECT_TRUE(log_warns("Action,Pointer,Size\nallocate,1a,20", "its Size is wrong"));
  EXPECT_TRUE(log_is_refused("Action,Pointer,Size\nallocate,1a,2048\nfree,1a,20", "truncated"));
}

TEST(TableNumbers, AreExactOrRefused) {
  for (const char* cell : {"1048576", "001048576", "1,048,576", "1.048.576,00", "1 048 576",
                           "1'048'576", "10,48,576", "1048576.0", "1.048576E+06", "1,0485760e6",
                           "1 MiB", "1mb", "1024K", "1.0 MiB", "1,048,576 B"}) {
    EXPECT_EQ(table::byte_count(cell), MiB) << cell;
  }
  EXPECT_EQ(table::byte_count("1,5 GiB"), 1536 * MiB);
  for (const char* cell : {"1.04858E+06", "1E+06", "1.5", "1,04", "10,4857,6", "-8", "0x10",
                           "1.14 GiB", "1,024 KiB", "8 apples", "MiB", "1.5E+00",
                           "18446744073709551616", "16777216TiB", "1.000", ".", "1..0", "####"}) {
    EXPECT_THROW(table::byte_count(cell), InputError) << cell;
  }
}

TEST(TableNumbers, PointersAreHexadecimalWithOrWithoutTheirPrefix) {
  for (const char* cell : {"0x302000", "0X0000302000", "302000", "302000.0", "302,000.00"}) {
    EXPECT_EQ(table::pointer_value(cell), 0x302000U) << cell;
  }
  EXPECT_EQ(table::pointer_value("7E10"), 0x7e10U);
  for (const char* cell : {"0x", "7.00E+10", "1.00E+02", "0x10000000000000000", "xyz"}) {
    EXPECT_THROW(table::pointer_value(cell), InputError) << cell;
  }
}

TEST(Load, ReportsProgressThroughEveryFormat) {
  const std::string padding(MiB, ' ');
  for (const std::string& bytes :
       {rmm({}) + padding + "\n7,9,free,0x10,8,0\n", "{\"segments\":" + padding + "[]}",
        dumps(dict({{"note", padding.c_str()}, {"segments", list({})}}))}) {
    std::vector<Bytes> calls;
    load_bytes(bytes, {}, SettingsOf::reference, [&](Bytes done_bytes, Bytes total_bytes) {
      EXPECT_EQ(total_bytes, bytes.size());
      calls.push_back(done_bytes);
    });
    ASSERT_EQ(calls.size(), 1U);
    EXPECT_GE(calls[0], MiB);
    EXPECT_LE(calls[0], bytes.size());
  }
}

}  // namespace
}  // namespace vmmref::test
