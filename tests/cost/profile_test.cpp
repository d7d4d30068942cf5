#include "cost/profile.hpp"

#include <gmock/gmock.h>
#include <tutti/errors.hpp>

namespace tutti {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

Profile read(std::string_view text) { return read_profile(text, "lab.json", default_model(true)); }

std::string fault_of(std::string_view text) {
  try {
    read(text);
    return "";
  } catch (const InvalidArgument& fault) {
    return fault.what();
  }
}

TEST(Profile, ReadsWhatWasWritten) {
  Model model{{0.2us, 7.5e9, 0.03us}, {41us, 119e6, 6us}, true, 0.04, 33e9, 0.07us};
  model.ranks_per_cpu = 2;
  model.burst = 48 << 10;
  model.cache = 6 << 20;
  model.memory_slowdown = 2.5;
  const std::string text = format_profile(model, Topology::uniform(6, 2));
  const Profile profile = read(text);
  EXPECT_DOUBLE_EQ(profile.model.within_host.latency.count(), 0.2e-6);
  EXPECT_DOUBLE_EQ(profile.model.between_hosts.bandwidth, 119e6);
  EXPECT_EQ(profile.model.ranks_per_cpu, 2);
  EXPECT_EQ(profile.model.burst, 48 << 10);
  EXPECT_EQ(format_profile(profile.model, profile.topology.value()), text);
}

TEST(Profile, SurvivesAnEditor) {
  const Profile profile = read(
      "\xEF\xBB\xBF# our \"lab\r\n{ // two racks\r\n  \"version\": 1, /* of\r\n the format */\r\n"
      "  \"between_hosts\": {\"latency\": \" 5 µs\", \"bandwidth\": \"400\u00a0Gb/s\"}, # last\r\n}\r\n# end");
  EXPECT_DOUBLE_EQ(profile.model.between_hosts.latency.count(), 5e-6);
  EXPECT_EQ(profile.model.between_hosts.bandwidth, 50e9);
  EXPECT_EQ(profile.model.within_host.bandwidth, default_model(true).within_host.bandwidth);
}

TEST(Profile, PlacesRanksByCountsOrLists) {
  EXPECT_EQ(read(R"({"version": 1, "hosts": 3, "ranks_per_host": 4})").topology.value().size(), 12);
  EXPECT_THAT(read(R"({"version": 1, "hosts": [3, 2]})").topology.value().ranks_on(1), ElementsAre(3, 4));
  EXPECT_THAT(read(R"({"version": 1, "hosts": [[0, 2], [3, 1]]})").topology.value().ranks_on(1), ElementsAre(1, 3));
}

TEST(Profile, NamesTheLineOfAFault) {
  const auto third_line = [](const std::string& line) { return fault_of("{\n\"version\": 1,\n" + line + "\n}"); };
  EXPECT_THAT(third_line(R"("hosts" 2)"), HasSubstr("lab.json:3: syntax error"));
  EXPECT_THAT(third_line(R"("host": 2)"),
              HasSubstr(R"(lab.json:3: "host": there is no such key. Did you mean "hosts")"));
  EXPECT_THAT(third_line(R"("version": 1)"), HasSubstr(R"(lab.json:3: "version": it is given twice)"));
  EXPECT_THAT(third_line(R"("hosts": [[0, 1], [1]])"), HasSubstr(R"(lab.json:3: "hosts": rank 1 is listed twice)"));
  EXPECT_THAT(third_line(R"("hosts": [[0], [2]])"), HasSubstr("rank 1 is on no host"));
  EXPECT_THAT(third_line(R"("hosts": 1e6, "ranks_per_host": 1e6)"), HasSubstr("over 4194304 ranks"));
  EXPECT_THAT(third_line(R"("within_host": {"latency": "1us"})"), HasSubstr("needs a latency and a bandwidth"));
  EXPECT_THAT(third_line(R"("hosts": {"a": 4, "b": 4})"), HasSubstr("as in [8, 8, 4]"));
  EXPECT_THAT(third_line(R"("within_host": ["1us", "1GB/s"])"), HasSubstr("cannot be a list"));
  EXPECT_THAT(third_line(R"("within_host": "1GB/s, 1us")"), HasSubstr(R"("1GB/s" is not a time)"));
  EXPECT_THAT(third_line("\u201chosts\u201d: 2"), HasSubstr("lab.json:3: a character is not JSON"));
  EXPECT_THAT(third_line("\"per_message\": \"5\xB5s\""), HasSubstr("save as UTF-8"));
  EXPECT_THAT(third_line(R"("within_host": "nvlink9")"), HasSubstr("nvlink4"));
  EXPECT_THAT(third_line("\"within_host\": {\"latency\": \"1us\", \"bandwidth\": \"1GB/s\"},\n"
                         "\"between_hosts\": {\"bandwidth\": \"1GB/s\",\n\"latency\": 5}"),
              HasSubstr(R"(lab.json:5: "latency": "5" is ambiguous)"));
}

TEST(Profile, RefusesWhatIsNoProfile) {
  EXPECT_THAT(fault_of(""), HasSubstr("lab.json:1"));
  EXPECT_THAT(fault_of("{}"), HasSubstr("\"version\": it is missing"));
  EXPECT_THAT(fault_of(R"({"version": 3, "new": 1})"), HasSubstr("reads up to version 2, not 3"));
  EXPECT_THAT(fault_of(std::string("\xFF\xFE{\0}\0", 6)), HasSubstr("UTF-8"));
  EXPECT_THAT(fault_of(std::string(100'000, '[')), HasSubstr("nests deeper"));
}

TEST(Tier, IsAPresetSeveralOfThemOrTwoFigures) {
  EXPECT_EQ(parse_tier(" NVLink4 ").bandwidth, 450e9);
  EXPECT_EQ(parse_tier("8 x infiniband_ndr").bandwidth, 400e9);
  EXPECT_EQ(parse_tier("5us, 400Gb/s").bandwidth, 50e9);
  EXPECT_THROW(parse_tier("50GB/s"), InvalidArgument);
  EXPECT_THROW(parse_tier("0xpcie4"), InvalidArgument);
}

TEST(Profile, RefusesALargeBadFileByAStatedLimit) {
  std::string keys = "{", objects = "{\"hosts\": [", comments = "{";
  for (int index = 0; index < 80'000; ++index) {
    keys += "\"k" + std::to_string(index) + "\":1,";
    objects += "{},";
    comments += "/* /* /* /* ";
  }
  const auto is_refused = [](const char* reason) {
    return ::testing::ThrowsMessage<InvalidArgument>(::testing::HasSubstr(reason));
  };
  EXPECT_THAT([&] { parse_profile(keys + "}", "big"); }, is_refused("limit of 200 keys"));
  EXPECT_THAT([&] { parse_profile(objects + "]}", "big"); }, is_refused("limit of 200 keys and objects"));
  EXPECT_THAT([&] { parse_profile(comments, "big"); }, is_refused("big:1: a comment is never closed"));
}

TEST(Profile, OpensAFileOfVersionOneWhole) {
  const std::string text = R"({
  "version": 1,
  "hosts": 4,
  "ranks_per_host": 2,
  "ranks_per_cpu": 4,
  "within_host": {
    "latency": "412 ns",
    "bandwidth": "7.5 GB/s",
    "overhead": "31 ns"
  },
  "between_hosts": {
    "latency": "41 µs",
    "bandwidth": "119 MB/s",
    "overhead": "6 µs"
  },
  "multicast": false,
  "congestion": 0.04,
  "burst": "48 KiB",
  "cache": "6 MiB",
  "memory_slowdown": 2.5,
  "per_message": "70 ns",
  "reduction_bandwidth": "33 GB/s"
}
)";
  const Profile profile = read(text);
  EXPECT_TRUE(profile.tree.empty());
  EXPECT_EQ(format_profile(profile.model, profile.topology.value()), text);
}

TEST(Profile, ReadsTheTiersThatWereWritten) {
  Model model = default_model(true);
  model.between_sites = {3ms, 25e6, 5us};
  const Topology measured({{.host = 0}, {.host = 0, .socket = 1}, {.host = 1, .site = 1}, {.host = 2}});
  const std::vector<HostLabel> hosts = {"a", "c", R"(b"\)"};
  const Profile profile = read(format_profile(model, measured, hosts));
  EXPECT_THAT(profile.tree.levels[Level::site].hosts, ElementsAre(ElementsAre("a", "c"), ElementsAre(hosts[2])));
  EXPECT_EQ(profile.tree.levels[Level::socket].count, 2);
  EXPECT_EQ(profile.model.between_sites.bandwidth, 25e6);
}

TEST(Profile, StatesDomainsByCountsNumbersOrNames) {
  const auto second_site = [](const std::string& sites, int hosts) {
    const Profile profile = read(R"({"version": 2, "between_sites": "1ms, 1Gb/s", "sites": )" + sites + "}");
    const Topology topology = profile.tree.laid_over(Topology::uniform(hosts, 1));
    const std::span<const int> ranks = topology.ranks_in(Level::site, 1);
    return std::vector(ranks.begin(), ranks.end());
  };
  EXPECT_THAT(second_site("2", 4), ElementsAre(2, 3));
  EXPECT_THAT(second_site("[[0, 2], [3, 1]]", 4), ElementsAre(1, 3));
  EXPECT_THAT(second_site(R"({"west": ["c", "a", "d"], "east": ["b"]})", 4), ElementsAre(3));
  EXPECT_THAT(second_site(R"([["a", "b"], ["c"]])", 6), ElementsAre(4, 5));
}

TEST(Profile, NamesWhatIsWrongWithATree) {
  const auto with = [](const std::string& line) {
    return fault_of("{\"version\": 2, \"between_sites\": \"1ms, 1Gb/s\",\n" + line + "}");
  };
  const std::string racks = R"("between_racks": "ethernet_10g", "racks": )";
  EXPECT_THAT(fault_of(R"({"version": 1, "sites": 2})"), HasSubstr(R"("sites": it needs "version": 2)"));
  EXPECT_THAT(with(""), HasSubstr("which hosts each site holds"));
  EXPECT_THAT(with(R"("sites": 2, "racks": 4)"), HasSubstr(R"(lab.json:2: "racks": say what joins them)"));
  EXPECT_THAT(with(R"("sites": [["a"], ["A "]])"), HasSubstr(R"(lab.json:2: "sites": host a is listed twice)"));
  EXPECT_THAT(with(R"("sites": ["a", "b"])"), HasSubstr("must be a list of its hosts"));
  EXPECT_THAT(with(R"("sites": [["n[1-4]"], ["b"]])"), HasSubstr("is not one host"));
  EXPECT_THAT(with(R"("sites": [["a"], [1]])"), HasSubstr("by number and some by name"));
  EXPECT_THAT(with(R"("sites": [[1], [2]])"), HasSubstr("host 0 is not listed"));
  EXPECT_THAT(with(R"("sites": [[0], [1]], "hosts": 3)"), HasSubstr("3 hosts, but the file lists 2"));
  EXPECT_THAT(with(racks + R"([["a"]], "sites": [["a"], ["b"]])"), HasSubstr("host b is in no rack"));
  EXPECT_THAT(with(racks + R"([["a", "b"]], "sites": [["a"], ["b"]])"),
              HasSubstr("a and b share a rack but not a site"));
}

}  // namespace
}  // namespace tutti
