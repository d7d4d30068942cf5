// A job on paper. Its calls are given in an order in which they can complete, and it keeps each rank's clock.
#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <random>

#include "watchdog/stragglers.hpp"

namespace tutti::testing {

class SimulatedJob {
 public:
  static constexpr int kWorld = 0;

  /// Each rank has a host of its own.
  SimulatedJob(int size, std::uint64_t seed) : speeds(size, 1), random_(seed), clocks_(size) {
    std::vector<PeerAddress> peers(size);
    for (int rank = 0; rank < size; ++rank) peers[rank].location.host = rank;
    world_.set_peers(std::move(peers));
    add_group("world", world_.rows);
  }

  /// Returns its id.
  int add_group(const std::string& name, const std::vector<int>& ranks) {
    groups_.push_back({name, ranks});
    return static_cast<int>(groups_.size()) - 1;
  }

  // Ranks have the world's numbers, and times are in seconds.
  void work(int rank, double time) { clocks_[rank] += time / speeds[rank] * (1 + jitter * normal_(random_)); }
  void all_work(double time) {
    for (const int rank : world_.rows) work(rank, time);
  }

  /// Each rank's call is under way for `overlap` before it has finished its work, and all of that counts as waiting.
  void all_reduce(int group, double overlap = 0) {
    double last = 0;
    for (const int rank : groups_[group].ranks) last = std::max(last, clocks_[rank]);
    for (const int rank : groups_[group].ranks) {
      clocks_[rank] -= overlap;
      complete(group, rank, last + transfer, {.collectives = 1});
    }
  }

  /// The root does not wait.
  void broadcast(int group, int root) {
    for (const int rank : groups_[group].ranks)
      complete(group, rank, clocks_[root] + (rank == root ? 0 : transfer), {.collectives = 1});
  }

  void send(int group, int from, int to) {
    in_flight_[{from, to}].push_back(clocks_[from] + transfer);
    complete(group, from, 0, {.messages = 1, .peers = {{.peer = place(group, to), .sends = 1}}});
  }

  void recv(int group, int from, int to) {
    std::deque<double>& arrivals = in_flight_[{from, to}];
    complete(group, to, arrivals.front(), {.messages = 1, .peers = {{.peer = place(group, from), .receives = 1}}});
    arrivals.pop_front();
  }

  /// The sender's last call in the world has put these bytes on a flow of this rate, which is known to within a tenth.
  void flow(int from, int to, double bytes, double rate, double refused = 0) {
    const double time = bytes / rate * (1 + 0.1 * normal_(random_));
    calls_[{kWorld, from}].back().second.peers.push_back(
        {.peer = to, .sent = {static_cast<std::uint64_t>(bytes), micro(time + refused), micro(refused)}});
  }

  /// As they stand when the first rank has made its last call.
  std::vector<Timing> timings() const {
    const double now = std::ranges::min(clocks_);
    std::vector<Timing> timings(clocks_.size());
    for (int id = 0; id < std::ssize(groups_); ++id)
      for (const int rank : groups_[id].ranks) timings[rank].push_back(timing(id, rank, now));
    return timings;
  }

  std::map<std::uint64_t, Slowdowns> findings() const { return find_stragglers(world_, timings()); }
  const Group& world() const { return world_; }

  std::vector<double> speeds;  // of work, by rank
  double jitter = 0.02;        // its standard deviation
  double transfer = 1e-3;      // how long data travels

 private:
  struct Members {
    std::string name;
    std::vector<int> ranks;
  };

  static std::uint64_t micro(double seconds) { return to_microseconds(Seconds(seconds)); }

  int place(int group, int rank) const {
    return static_cast<int>(std::ranges::find(groups_[group].ranks, rank) - groups_[group].ranks.begin());
  }

  void complete(int group, int rank, double earliest, Interval call) {
    call.waited = micro(std::max(earliest - clocks_[rank], 0.0));
    for (PeerInterval& peer : call.peers) peer.waited = call.waited;
    clocks_[rank] = std::max(clocks_[rank], earliest);
    calls_[{group, rank}].emplace_back(clocks_[rank], std::move(call));
  }

  GroupTiming timing(int id, int rank, double now) const {
    GroupTiming timing{static_cast<std::uint64_t>(id), groups_[id].name, place(id, rank),
                       static_cast<int>(groups_[id].ranks.size())};
    double last_end = 0;
    Interval open;
    for (const auto& [end, call] : calls_[{id, rank}]) {
      if (end > now) break;
      open += call;
      if (end < last_end + 1.0 / 16) continue;
      open.length = micro(end - std::exchange(last_end, end));
      open.weight = 1;
      extend(timing.intervals, std::exchange(open, {}));
    }
    timing.age = micro(now - last_end);
    return timing;
  }

  Group world_;
  std::mt19937_64 random_;
  std::normal_distribution<double> normal_;
  std::vector<double> clocks_;
  std::vector<Members> groups_;
  std::map<std::pair<int, int>, std::deque<double>> in_flight_;
  mutable std::map<std::pair<int, int>, std::vector<std::pair<double, Interval>>> calls_;  // by group and rank
};

}  // namespace tutti::testing
