// The allocator's text: its configuration string, OOM report and usage line.
#include <gtest/gtest.h>

#include <cstdlib>

#include "support/settings.h"
#include "vmmref/allocator.h"
#include "vmmref/mock_driver.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

TEST(Config, ReadsEveryKeyAndWritesItBack) {
  const Config config = settings(
      "segment_size_mb:20,remap:False,native_compact:false,system_path:TRUE,alignment:512,"
      "min_split:1KiB,growth_padding:3,small_pool_threshold:1.5M,preallocate:1GiB,"
      "preallocate_small:8mb,address_reservation:2TiB,retry_timeout_ms:7,limit:12GiB,"
      "per_process_memory_fraction:0.1,usage_log:1,usage_log_mb:0");
  EXPECT_EQ(config, (Config{20, false, false, true, 512, KiB, 3, 1536 * KiB, GiB, 8 * MiB, 2 * TiB,
                            7, 12 * GiB, 0.1, true, false}));
  EXPECT_EQ(settings(to_text(config)), config);
  EXPECT_EQ(to_text(Config{}), "");
}

TEST(Config, TakesOtherAllocatorsSpellings) {
  EXPECT_EQ(settings(" expandable_segments : tRuE , Large_Segment_Size_MB: 128 ,"),
            settings("segment_size_mb:128"));
  EXPECT_TRUE(settings("expandable_segments:False").system_path);
  EXPECT_EQ(settings("enable_gpu_memory_usage_log:true,enable_gpu_memory_usage_log_mb:false"),
            settings("usage_log:True,usage_log_mb:False"));
}

TEST(Config, APresetYieldsToSettingsOnEitherSide) {
  EXPECT_EQ(to_text(settings("min_split:1024,preset:Paddle")),
            "min_split:1KiB,growth_padding:256,small_pool_threshold:1MiB,paddle_rules:True");
  EXPECT_EQ(settings("preset:paddle-native"), settings("preset:paddle,remap:False"));
  EXPECT_TRUE(parse_config("preset:paddle-native", settings("native_compact:False"))
                  .value()
                  .native_compact);
  EXPECT_EQ(parse_config("preset:paddle", settings("alignment:512")).value().alignment_bytes, 256U);
}

TEST(Config, TakesTheEndsOfEachRange) {
  EXPECT_EQ(settings("segment_size_mb:512").segment_size_mb, 512U);
  EXPECT_EQ(settings("segment_size_mb:2,per_process_memory_fraction:1,limit:0"), Config{});
}

TEST(Config, AnErrorNamesTheSettingAndWhatIsAllowed) {
  const std::pair<const char*, const char*> cases[] = {
      {"segment_size_mb:128abc",
       "segment_size_mb must be a whole number from 2 to 512, not '128abc'"},
      {"segment_size_mb:1", "from 2 to 512, not '1'"},
      {"segment_size_mb:513", "from 2 to 512, not '513'"},
      {"segment_size_mb:-2", "not '-2'"},
      {"segment_size_mb:1 28", "not '1 28'"},
      {"segment_size_mb:", "not ''"},
      {"alignment:768", "alignment must be a power of two from 16 to 2MiB"},
      {"limit:99999999999999999999", "limit must be a size from 0 to 64TiB"},
      {"remap:yes", "remap must be True or False, not 'yes'"},
      {"remap", "must be key:value, not 'remap'"},
      {"per_process_memory_fraction:0", "above 0 and at most 1"},
      {"per_process_memory_fraction:1.5", "above 0 and at most 1"},
      {"per_process_memory_fraction:0.5x", "not '0.5x'"},
      {"per_process_memory_fraction:nan", "not 'nan'"},
      {"preset:torch", "preset must be paddle or paddle-native, not 'torch'"},
      {"max_split_size_mb:64",
       "unknown setting 'max_split_size_mb'; the settings are segment_size_mb, "},
      {"x:1",
       "remap, native_compact, system_path, usage_log, usage_log_mb, paddle_rules, "
       "per_process_memory_fraction, "
       "expandable_segments and preset"},
      {"\x1b[2J:1", "'\\x1b[2j'"}};
  for (const auto& [text, message] : cases) {
    const std::string got = parse_config(text).status().message();
    EXPECT_TRUE(mentions(got, message)) << text << " gave " << got;
  }
}

TEST(Config, ComesFromTheEnvironmentUnlessOneIsGiven) {
  MockDriver mock;
  setenv("VMMREF_ALLOC_CONF", "expandable_segments:True,segment_size_mb:128", 1);
  Allocator from_environment(mock);
  Allocator given(mock, settings("segment_size_mb:3"));
  setenv("VMMREF_ALLOC_CONF", "segment_size_mb:x", 1);
  EXPECT_TRUE(
      mentions(config_from_environment().status().message(), "VMMREF_ALLOC_CONF: segment_size_mb"));
  EXPECT_THROW(Allocator{mock}, std::invalid_argument);
  unsetenv("VMMREF_ALLOC_CONF");
  EXPECT_EQ(config_from_environment().value(), Config{});

  ASSERT_TRUE(from_environment.allocate({8 * MiB}).ok());
  ASSERT_TRUE(given.allocate({1}).ok());
  EXPECT_EQ(from_environment.stats().reserved_bytes.current, 128 * MiB);
  EXPECT_EQ(given.stats().reserved_bytes.current, 4 * MiB);
  EXPECT_THROW(Allocator(mock, Config{.alignment_bytes = 0}), std::invalid_argument);
}

std::string printed_at_exit(const char* text) {
  MockDriver mock;
  testing::internal::CaptureStdout();
  {
    Allocator allocator(mock, settings(text));
    EXPECT_TRUE(allocator.free(allocator.allocate({10 * MiB + 512 * KiB}).value()).ok());
  }
  return testing::internal::GetCapturedStdout();
}

TEST(UsageLog, HasPaddlesTwoFormatsAndIsOffByDefault) {
  EXPECT_EQ(printed_at_exit("preset:paddle,preallocate:20MiB,usage_log:True"),
            "[Memory Usage (MB)] gpu 0 : Reserved = 22, Allocated = 10.5\n");
  EXPECT_EQ(printed_at_exit("usage_log:True,usage_log_mb:False"),
            "[Memory Usage (Byte)] gpu 0 : Reserved = 12582912, Allocated = 11010048\n");
  EXPECT_EQ(printed_at_exit(""), "");
  EXPECT_EQ(usage_line(3, {{}, {0, 1'000'000'000}, {0, 81'000 * MiB + 1}}, true),
            "[Memory Usage (MB)] gpu 3 : Reserved = 81000, Allocated = 953.674");
}

/// Used 1, free 2, used 1, free 4 MiB on a full device, and then a request.
std::string oom_text(const char* text, bool movable, Bytes request) {
  MockDriver mock({.capacity_bytes = 8 * MiB});
  Allocator allocator(mock, settings(text));
  std::vector<Handle> blocks;
  for (const Bytes bytes : {1 * MiB, 2 * MiB, 1 * MiB, 4 * MiB}) {
    blocks.push_back(allocator.allocate_movable({bytes}).value());
    EXPECT_TRUE(movable || allocator.pin(blocks.back()).ok());
  }
  EXPECT_TRUE(allocator.free(blocks[1]).ok() && allocator.free(blocks[3]).ok());
  return allocator.allocate({request}).status().message();
}

TEST(OomText, HasTheFiguresWhatWasTriedAndTheCause) {
  EXPECT_EQ(
      oom_text("remap:False,native_compact:False,retry_timeout_ms:5", true, 5 * MiB),
      "Out of memory on device 0: cannot allocate 5.00 MiB (5242880 bytes).\n"
      "  allocator: 2.00 MiB allocated, 8.00 MiB reserved, 0 B pending\n"
      "  pool: total_free=6.000000MB, max_free=4.000000MB, 6.00 MiB of the free space backed\n"
      "  device: 0 B free of 8.00 MiB\n"
      "  tried: growing, waiting for pending frees, waiting 5 ms for other threads\n"
      "Memory is fragmented: there is enough, but not in one piece; set remap:True, or set "
      "native_compact:True.");
}

TEST(OomText, GivesOnlyAdviceThatApplies) {
  EXPECT_TRUE(oom_text("native_compact:False", false, 5 * MiB)
                  .ends_with("piece; make more blocks movable with native_compact:True."));
  EXPECT_TRUE(oom_text("segment_size_mb:4", false, 5 * MiB)
                  .ends_with("piece; lower segment_size_mb, or make more blocks movable."));
  EXPECT_TRUE(mentions(oom_text("", true, 7 * MiB), "idle pages, compaction\nThe device is full"));
  EXPECT_TRUE(mentions(oom_text("", true, 8 * MiB), "The device is full"));
  EXPECT_TRUE(mentions(oom_text("", true, 9 * MiB), "The device is too small"));
  EXPECT_TRUE(mentions(oom_text("limit:8MiB", true, 7 * MiB), "The device is full"));
  EXPECT_TRUE(mentions(oom_text("address_reservation:8MiB", false, 7 * MiB), "The device is full"));
  const std::string addresses = oom_text("address_reservation:8MiB", false, 5 * MiB);
  EXPECT_TRUE(addresses.starts_with("Out of addresses") &&
              mentions(addresses, "raise address_reservation"));
  OomReport report{OomReport::Cause::fragmentation};
  report.tried = {true, true};
  EXPECT_TRUE(mentions(to_text(report), "turn the small pool off"));
  EXPECT_TRUE(mentions(to_text(report), "an unknown amount free") &&
              mentions(to_text(report), "tried: cuMemAlloc"));
}

TEST(OomText, DoesNotCallADeviceWithRoomFull) {
  const auto last_line = [](const char* text, bool refuse) {
    MockDriver mock({.capacity_bytes = 100 * MiB});
    if (refuse) mock.inject({Call::map, 1, true});
    const std::string message =
        Allocator(mock, settings(text)).allocate({3 * MiB}).status().message();
    return message.substr(message.rfind('\n') + 1);
  };
  EXPECT_EQ(last_line("segment_size_mb:128", false),
            "The device is too full for whole pages; lower segment_size_mb.");
  EXPECT_EQ(last_line("", true),
            "The driver refused although it reports enough free memory; try again.");
  EXPECT_EQ(last_line("limit:2MiB", false),
            "The request would pass the limit of 2.00 MiB; free memory or raise the limit.");
}

TEST(Sizes, AreReadAsPeopleWriteThem) {
  for (const char* text :
       {"8388608", "8MiB", "8 MiB", "8mb", "8M", "8192KiB", "8.0MB", "8388608 B"}) {
    EXPECT_EQ(parse_size(text), 8 * MiB) << text;
  }
  EXPECT_EQ(parse_size("1.005KiB"), 1029U);
  EXPECT_EQ(parse_size("18446744073709551615"), ~Bytes{0});
  for (const char* text : {"", "MiB", "-1", "1.5", "1,5MiB", "1..5M", "1.M", "8MiBs", "1e9",
                           "16777216TiB", "18446744073709551616"}) {
    EXPECT_EQ(parse_size(text), std::nullopt) << text;
  }
}

TEST(Sizes, AreWrittenExactlyOrRounded) {
  EXPECT_EQ(size_text(1536 * KiB), "1.5MiB");
  EXPECT_EQ(size_text(MiB + 1), "1048577");
  EXPECT_EQ(rounded_size_text(1'220'642'304), "1.14 GiB");
  EXPECT_EQ(rounded_size_text(~Bytes{0}), "16777216.00 TiB");
}

TEST(Text, FromAFileCannotSteerATerminal) {
  EXPECT_EQ(printable("a\x1b[0m\n\xff\xc2\x9b\xe2\x80\xae"),
            "a\\x1b[0m\\x0a\\xff\\xc2\\x9b\\xe2\\x80\\xae");
  EXPECT_EQ(printable("größe/模型.py"), "größe/模型.py");
}

TEST(Text, HasNoCharacterThatXmlForbids) {
  EXPECT_EQ(printable("\xef\xbf\xbe\xef\xbf\xbf\xed\xa0\x80\x0b"),
            "\\xef\\xbf\\xbe\\xef\\xbf\\xbf\\xed\\xa0\\x80\\x0b");
  EXPECT_EQ(printable("\ufffd\U00010000"), "\ufffd\U00010000");
}

}  // namespace
}  // namespace vmmref
