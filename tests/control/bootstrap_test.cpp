#include "bootstrap/bootstrap.hpp"

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <barrier>
#include <filesystem>
#include <fstream>

#include "base/clock.hpp"
#include "bootstrap/peer_info.hpp"
#include "communicator/member.hpp"
#include "rpc/endpoint.hpp"
#include "support/ranks.hpp"
#include "transport/connect/connector.hpp"

namespace tutti {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::MemoryStore;
using testing::Overrides;
using testing::run_threads;

Options through(const std::shared_ptr<Store>& store, int rank, int size, Overrides settings = {}) {
  settings.emplace("TIMEOUT", "30s");
  return {.rank = rank, .size = size, .store = store, .settings = std::move(settings)};
}

std::vector<Group> meet(int size, const Overrides& settings = {},
                        const std::shared_ptr<Store>& store = std::make_shared<MemoryStore>()) {
  std::vector<Group> groups(size);
  run_threads(size, [&](int rank) { groups[rank] = bootstrap(through(store, rank, size, settings)); });
  return groups;
}

// Every one of them must fail, with this kind of error, blaming these ranks.
std::vector<std::string> failures(const std::vector<Options>& processes, ErrorKind kind,
                                  const std::vector<int>& ranks) {
  std::vector<std::string> messages(processes.size());
  run_threads(static_cast<int>(processes.size()), [&](int index) {
    try {
      bootstrap(processes[index]);
    } catch (const Error& error) {
      messages[index] = error.what();
      EXPECT_EQ(error.kind(), kind) << error.what();
      EXPECT_EQ(error.ranks(), ranks) << error.what();
    }
  });
  return messages;
}

std::ptrdiff_t entries_in(const char* folder) { return std::distance(std::filesystem::directory_iterator(folder), {}); }

TEST(Bootstrap, AllRanksLearnTheSameGroup) {
  const std::vector<Group> groups = meet(5);
  for (int rank = 0; rank < 5; ++rank) {
    EXPECT_EQ(groups[rank].rank, rank);
    EXPECT_EQ(groups[rank].id, groups[0].id);
    EXPECT_EQ(pack(*groups[rank].table), pack(*groups[0].table));
    EXPECT_EQ(groups[0].peer(rank).local_socket, groups[rank].endpoint->address().local_socket);
    EXPECT_EQ(groups[0].peer(rank).port, 0) << "one host needs no TCP";
  }
  EXPECT_EQ(groups[0].topology().hosts(), 1);
}

TEST(Bootstrap, TheTableReachesRanksFarDownTheTree) {
  for (const char* transport : {"auto", "tcp"}) {
    const std::vector<Group> groups = meet(90, {{"TRANSPORT", transport}});
    for (const Group& group : groups) EXPECT_TRUE(pack(*group.table) == pack(*groups[0].table));
    EXPECT_EQ(groups.back().size(), 90);
  }
}

TEST(Bootstrap, SubgroupsShareTheTableAndKeepTheNumbersOfTheJob) {
  const auto store = std::make_shared<MemoryStore>();
  run_threads(3, [&](int rank) {
    Communicator part = init(through(store, rank, 3), 10 + rank);
    EXPECT_THAT(part.job_ranks(), ElementsAre(10, 11, 12));
    if (rank == 1) return;
    Communicator pair = part.subgroup(std::array{2, 0});
    pair.set_name("pair");
    pair.barrier();
    EXPECT_EQ(pair.name(), "pair");
    EXPECT_THAT(pair.job_ranks(), ElementsAre(12, 10));
    EXPECT_EQ(pair.member().group().table, part.member().group().table);
  });
}

TEST(Bootstrap, AStoreServesAgainWithAFreshSecret) {
  const auto store = std::make_shared<MemoryStore>();
  constexpr int kInits = 30;
  std::array<std::array<std::string, kInits>, 3> secrets;
  run_threads(3, [&](int rank) {
    for (std::string& secret : secrets[rank]) secret = bootstrap(through(store, rank, 3)).settings.secret;
  });
  EXPECT_THAT(secrets, Each(secrets[0]));
  EXPECT_EQ(std::set(secrets[0].begin(), secrets[0].end()).size(), std::size_t{kInits});
  EXPECT_EQ(meet(2, {}, store).back().size(), 2);
}

TEST(Bootstrap, AUniqueIdServesOneInit) {
  setenv("TUTTI_INTERFACE", "lo", 1);
  const std::string id = unique_id();
  unsetenv("TUTTI_INTERFACE");
  EXPECT_LT(id.size(), 128U);
  run_threads(3, [&](int rank) { EXPECT_EQ(bootstrap({.rank = rank, .size = 3, .unique_id = id}).size(), 3); });
  EXPECT_THAT(
      failures({{.rank = 0, .size = 3, .unique_id = id, .settings = {{"TIMEOUT", "100ms"}}}}, ErrorKind::timeout, {}),
      Each(HasSubstr("An id serves one init")));
  EXPECT_THAT(failures({{.rank = 0, .size = 3, .unique_id = id.substr(0, 30)}}, ErrorKind::invalid_argument, {}),
              Each(Not(HasSubstr(id.substr(7, 20)))));
}

TEST(Bootstrap, AllWhoCameNameTheAbsent) {
  const auto store = std::make_shared<MemoryStore>();
  const Overrides brief{{"TIMEOUT", "3s"}};  // in which rank 0 must start too
  EXPECT_THAT(failures({through(store, 0, 5), through(store, 2, 5, brief)}, ErrorKind::timeout, {1, 3, 4}),
              Each(HasSubstr("ranks 1, 3-4 never started")));
  EXPECT_THAT(failures({through(store, 1, 2, {{"TIMEOUT", "100ms"}})}, ErrorKind::timeout, {0}),
              Each(HasSubstr("rank 0 never started")));
  EXPECT_EQ(meet(5, {}, store).back().size(), 5) << "a failed init leaves the store fit for use";
}

TEST(Bootstrap, NamesDuplicateRanks) {
  const auto store = std::make_shared<MemoryStore>();
  EXPECT_THAT(failures({through(store, 0, 3), through(store, 1, 3), through(store, 1, 3)}, ErrorKind::mismatch, {1}),
              Each(HasSubstr("two processes claim to be rank 1")));
  EXPECT_THAT(failures({through(store, 0, 2), through(store, 0, 2)}, ErrorKind::mismatch, {0}),
              Each(HasSubstr("two processes claim to be rank 0")));
}

TEST(Bootstrap, NamesDifferingSizes) {
  const auto store = std::make_shared<MemoryStore>();
  EXPECT_THAT(failures({through(store, 0, 2), through(store, 1, 3)}, ErrorKind::mismatch, {1}),
              Each(AllOf(HasSubstr("2 for rank 0"), HasSubstr("3 for rank 1"))));
}

TEST(Bootstrap, NamesDifferingSettings) {
  const auto store = std::make_shared<MemoryStore>();
  EXPECT_THAT(
      failures({through(store, 0, 3, {{"TRANSPORT", "tcp"}}), through(store, 1, 3), through(store, 2, 3)},
               ErrorKind::mismatch, {0}),
      Each(AllOf(HasSubstr("rank 0        TUTTI_TRANSPORT=tcp"), HasSubstr("ranks 1-2     TUTTI_TRANSPORT=auto"))));
}

TEST(Bootstrap, RefusesARankOutOfRange) {
  const auto store = std::make_shared<MemoryStore>();
  EXPECT_THROW(bootstrap(through(store, 2, 2)), InvalidArgument);
  EXPECT_THROW(bootstrap(through(store, -1, 2)), InvalidArgument);
  EXPECT_THROW(bootstrap(through(store, 0, 0)), InvalidArgument);
}

TEST(Bootstrap, CanBeInterrupted) {
  static Instant due;
  const auto store = std::make_shared<MemoryStore>();
  set_interrupt_check([] { return Clock::now() > due; });
  for (const int rank : {1, 0}) {
    due = after(Seconds(0.05));
    EXPECT_THROW(bootstrap(through(store, rank, 2)), Interrupted);
  }
  set_interrupt_check(nullptr);
}

TEST(Bootstrap, AllRanksGetRankZerosProfile) {
  const std::string path = ::testing::TempDir() + "profile-" + std::to_string(getpid());
  const std::string text = R"({"version": 1})";
  std::ofstream(path) << text;
  const auto store = std::make_shared<MemoryStore>();
  run_threads(2, [&](int rank) {
    EXPECT_EQ(bootstrap(through(store, rank, 2, {{"PROFILE", rank == 0 ? path : "absent"}})).profile, text);
  });
  std::filesystem::remove(path);
  EXPECT_THAT(failures({through(store, 0, 1, {{"PROFILE", path}})}, ErrorKind::system, {}), Each(HasSubstr(path)));
}

TEST(Bootstrap, LeavesNoDescriptorOrThread) {
  meet(2);  // sanitizers start threads of their own
  const auto descriptors = entries_in("/proc/self/fd");
  const auto threads = entries_in("/proc/self/task");
  for (int cycle = 0; cycle < 20; ++cycle) meet(2, {{"TRANSPORT", cycle % 2 == 0 ? "tcp" : "auto"}});
  EXPECT_LE(entries_in("/proc/self/fd"), descriptors);
  // A joined thread is listed for a moment longer.
  for (const Instant deadline = after(Seconds(10)); entries_in("/proc/self/task") > threads && Clock::now() < deadline;)
    std::this_thread::sleep_for(Seconds(0.01));
  EXPECT_LE(entries_in("/proc/self/task"), threads);
}

TEST(Bootstrap, AForkedChildDropsItsParentsGroupsWithoutHarm) {
  std::vector<Group> groups = meet(2);
  auto service = groups[1].endpoint->serve("echo", [](RpcMessage message) { return message; });
  const pid_t child = fork();
  if (child == 0) {
    service.reset();
    groups.clear();
    _exit(0);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(groups[0].endpoint->ask_and_wait(groups[0].peer(1), "echo", {"hi"}, Seconds(20)).message.text, "hi");
}

PeerInfo info_on(const std::string& machine, std::vector<int> cpus, std::uint64_t millicpus = 0,
                 std::uint64_t owner = 0) {
  return {{}, {}, {}, machine, std::move(cpus), millicpus, owner};
}

std::vector<int> crowding(const std::vector<PeerInfo>& infos) {
  Group group;
  apply_peer_infos(infos, group);
  return {group.ranks_per_cpu, group.most_ranks_per_cpu};
}

TEST(PeerInfos, CountRanksAgainstTheUnionOfTheirCpusAndTheirQuotas) {
  EXPECT_THAT(crowding({info_on("a", {0}), info_on("a", {1})}), ElementsAre(1, 1));
  EXPECT_THAT(crowding({info_on("a", {0, 1}), info_on("a", {0, 1}), info_on("a", {1})}), ElementsAre(2, 2));
  EXPECT_THAT(crowding({info_on("a", {0}, 500, 7), info_on("a", {1}, 500, 7)}), ElementsAre(4, 4));
  EXPECT_THAT(crowding({info_on("a", {0, 1}, 1000, 7), info_on("a", {0, 1}, 1000, 8)}), ElementsAre(1, 1));
  EXPECT_THAT(crowding({info_on("a", {0}), info_on("b", {0}), info_on("b", {0})}), ElementsAre(1, 2));
}

template <class Attempt>
auto eventually(Links& links, Attempt attempt) {
  const Instant deadline = after(Seconds(20));
  for (Seconds nap(0.001); Clock::now() < deadline; nap *= 2) {
    links.doorbell().arm();
    if (const auto result = attempt()) return result;
    links.doorbell().sleep(nap);
  }
  throw Timeout("the link did not get ready");
}

void send_number(Links& links, int peer, Lane lane, std::uint32_t number) {
  Link* const link = eventually(links, [&] { return links.open(peer, lane); });
  eventually(links, [&] { return link->reserve(0, {}); });
  link->commit({.call = number, .bytes = 0, .fingerprint = 0});
  eventually(links, [&] { return link->flush(); });
}

std::uint32_t receive_number(Links& links, int peer, Lane lane) {
  Link* const link = eventually(links, [&] { return links.open(peer, lane); });
  const std::uint32_t number = eventually(links, [&] { return link->peek({}); })->header.call;
  link->release();
  return number;
}

class Connecting : public ::testing::TestWithParam<Overrides> {};

TEST_P(Connecting, BothEndsDialAtOnceAndGetOneLink) {
  constexpr int kRanks = 4;
  const std::vector<Group> world = meet(kRanks, GetParam());
  std::barrier together(kRanks);
  run_threads(kRanks, [&](int rank) {
    for (int round = 0; round < 10; ++round) {
      const Group group = world[rank].subgroup(std::array{0, 1, 2, 3}, round, "again");
      const auto links = make_links(group);
      const Lane lane = round % 2 == 0 ? Lane::collective : Lane::point_to_point;
      if (round % 3 != 0) together.arrive_and_wait();  // otherwise some call before the others serve
      for (int step = 1; step < kRanks; ++step) links->open((rank + step) % kRanks, lane);
      for (int step = 1; step < kRanks; ++step) send_number(*links, (rank + step) % kRanks, lane, 10 * rank + step);
      for (int step = 1; step < kRanks; ++step) {
        const int peer = (rank + kRanks - step) % kRanks;
        EXPECT_EQ(receive_number(*links, peer, lane), 10U * peer + step);
      }
      together.arrive_and_wait();
      EXPECT_EQ(links->opened(lane).size(), kRanks - 1U);
    }
  });
}

TEST_P(Connecting, AMessageOutlivesItsSender) {
  std::vector<Group> groups = meet(2, GetParam());
  const auto receiver = make_links(groups[0]);
  send_number(*make_links(groups[1]), 0, Lane::point_to_point, 42);
  groups[1] = {};
  EXPECT_THAT(receiver->opened(Lane::point_to_point), ElementsAre(1));
  EXPECT_TRUE(receiver->opened(Lane::collective).empty());
  EXPECT_EQ(receive_number(*receiver, 1, Lane::point_to_point), 42U);
}

INSTANTIATE_TEST_SUITE_P(Transports, Connecting,
                         ::testing::Values(Overrides{}, Overrides{{"TRANSPORT", "tcp"}},
                                           Overrides{{"TRANSPORT", "tcp"}, {"TLS", "1"}}));

TEST(Connector, RefusesSharedMemoryBetweenHosts) {
  std::vector<Group> groups = meet(2, {{"TRANSPORT", "shm"}});
  (*groups[0].table)[1].location.host = 1;
  EXPECT_THAT([&] { make_links(groups[0]); }, ::testing::ThrowsMessage<InvalidArgument>(HasSubstr("different hosts")));
}

}  // namespace
}  // namespace tutti
