#include "watchdog/report.hpp"

#include <algorithm>

namespace tutti {
namespace {

/// Whether a value makes sense in a group of `size` ranks.
struct Sound {
  int size;

  bool operator()(int rank) const { return rank >= 0 && rank < size; }
  bool operator()(const Tally& tally) const { return (*this)(tally.peer); }
  bool operator()(const Wait& wait) const { return (*this)(wait.call) && all(wait.awaited) && all(wait.broken); }

  bool operator()(const Record& record) const {
    const Signature& signature = record.signature;
    return signature.collective <= Collective::recv && signature.type <= DataType::complex128 &&
           signature.op <= Op::bit_xor && (record.collective() || signature.root < size);
  }

  bool operator()(const Counts& counts) const {
    const auto fits = [&](const auto& list) { return list.empty() || std::ssize(list) == size; };
    return fits(counts.to_each) && fits(counts.from_each);
  }

  bool operator()(const Verdict& verdict) const {
    return verdict.kind >= ErrorKind::invalid_argument && verdict.kind <= ErrorKind::system && all(verdict.ranks);
  }

  bool operator()(const Report& report) const {
    return report.presence <= Presence::unreachable && all(report.history) && all(report.waits) && all(report.counts) &&
           all(report.tallies) && (!report.verdict || (*this)(*report.verdict)) &&
           (!report.in_collective || report.last_collective() != nullptr);
  }

  template <class T>
  bool all(const std::vector<T>& list) const {
    return std::all_of(list.begin(), list.end(), *this);
  }
};

}  // namespace

const Record* Report::last_collective() const {
  const auto found = std::find_if(history.rbegin(), history.rend(), [](const Record& r) { return r.collective(); });
  return found == history.rend() ? nullptr : &*found;
}

const Record* Report::collective(std::uint64_t sequence) const {
  for (const Record& record : history)
    if (record.collective() && record.sequence == sequence) return &record;
  return nullptr;
}

bool Report::has_begun(std::uint64_t sequence) const {
  const Record* last = last_collective();
  return last != nullptr && last->sequence >= sequence;
}

bool Report::repeats(const Report& earlier) const {
  const auto same = [](const Wait& a, const Wait& b) {
    return a.call == b.call && a.awaited == b.awaited && a.broken == b.broken && a.blocks_caller == b.blocks_caller &&
           a.pending == b.pending && a.milliseconds >= b.milliseconds;
  };
  return (presence == earlier.presence && calls == earlier.calls && in_collective == earlier.in_collective &&
          std::equal(waits.begin(), waits.end(), earlier.waits.begin(), earlier.waits.end(), same)) ||
         (departed() && earlier.departed());
}

std::string encode(const Report& report) { return pack(report); }
std::string encode(const Query& query) { return pack(query); }

std::optional<Report> decode_report(std::string_view bytes, int size) {
  std::optional<Report> report = unpack<Report>(bytes);
  return report && Sound{size}(*report) ? std::move(report) : std::nullopt;
}

std::optional<Query> decode_query(std::string_view bytes) {
  std::optional<Query> query = unpack<Query>(bytes);
  if (!query) return std::nullopt;
  const Sound sound{query->size};
  return query->purpose <= Query::Purpose::timing && sound(query->asker) && sound(query->news) ? std::move(query)
                                                                                               : std::nullopt;
}

}  // namespace tutti
