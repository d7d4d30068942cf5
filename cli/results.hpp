// What a benchmark found, as data, as a table and as JSON.
#pragma once

#include <tutti/types.hpp>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "cost/cost.hpp"

namespace tutti::cli {

/// Stands for the library's own choice where an algorithm is named.
inline constexpr std::string_view kAutomatic = "auto";

/// Stands for NVIDIA's library in the same place.
inline constexpr std::string_view kNccl = "nccl";

/// The benchmark times send and recv together, as Collective::send under the name send_recv.
std::string_view label_of(Collective collective);
Collective parse_label(std::string_view text);

struct Measurement {
  Collective collective = Collective::barrier;
  DataType type = DataType::float32;
  Op op = Op::sum;
  std::size_t count = 0;    // of a rank's largest buffer
  std::string algorithm{};  // as asked for
  std::string chosen{};     // as the ledger saw it
  Seconds time{};
  std::uint64_t wrong = 0;  // elements, over all ranks
  double noise = 0;         // half the range of its turns' medians, as a share of `time`

  double bytes() const { return static_cast<double>(count) * static_cast<double>(size_of(type)); }
  /// As in "all_reduce, float32, sum". Measurements that share it belong in one table or plot.
  std::string title() const;
  double algorithm_bandwidth() const { return bytes() / time.count(); }
  /// As nccl-tests has it: scaled so that the best possible algorithm reaches the speed of one link.
  double bus_bandwidth(std::int64_t ranks) const;
  Seconds predicted(const Shape& shape, const Model& model) const;
};

struct Results {
  Shape shape;
  std::string transport;  // as asked for
  bool in_place = false;
  bool shared_buffers = false;
  std::vector<Measurement> measurements{};
  bool on_device = false;
  // Empty until it has run, and in files that were written without them.
  std::string transport_used{};
  std::string cpu{};   // of rank 0
  std::string date{};  // on which it ended

  /// As in "4 ranks on 1 host, transport shm, in place, AMD EPYC 7763, 2026-05-04 12:00 UTC".
  std::string conditions() const;
};

std::string table_heading(const Measurement& first);
std::string table_row(const Measurement& measurement, std::int64_t ranks);

/// `model` gives each measurement's predicted time.
std::string to_json(const Results& results, const Model& model);
/// `origin` is the file's name, for errors.
Results results_from_json(std::string_view text, std::string_view origin);

}  // namespace tutti::cli
