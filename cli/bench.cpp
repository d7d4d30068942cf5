#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <functional>

#include "algorithms/choice.hpp"
#include "base/names.hpp"
#include "base/settings.hpp"
#include "base/units.hpp"
#include "command.hpp"
#include "communicator/member.hpp"
#include "cuda/queue.hpp"
#include "job.hpp"
#include "os/files.hpp"
#include "reduce/fold.hpp"
#include "report.hpp"
#include "sweep.hpp"

namespace tutti::cli {
namespace {

using Names = std::vector<std::string>;

struct BenchFlags {
  std::string collectives = "all_reduce";
  std::string ranks;
  std::string smallest;
  std::string largest;
  std::string factor = "2";
  std::string types = "float32";
  std::string ops = "sum";
  std::string root = "0";
  std::string algorithms;
  std::string transport;
  std::string device = "cpu";
  std::string nccl;
  std::string time = "100ms";
  bool in_place = false;
  bool shared_buffers = false;
  bool json = false;
  std::string report;
  std::string overlay;
};

// The flags, understood.
struct Agenda {
  std::vector<Workload> workloads;
  Names algorithms;
  std::vector<std::uint64_t> sizes;
  Seconds time_per_cell{};
};

// One line of a table for each algorithm.
struct Row {
  Workload workload;
  std::size_t count;
  Names algorithms;
};

// The items of "a,b,c", each once, where "all" stands for `every`.
template <class Value, class Parser>
std::vector<Value> parse_list(std::string_view text, const std::vector<Value>& every, Parser parse) {
  std::vector<Value> values;
  for (std::size_t start = 0, end = 0; start <= text.size(); start = end + 1) {
    end = std::min(text.find(',', start), text.size());
    const std::string item = keyword(text.substr(start, end - start));
    for (const Value& value : item == "all" ? every : std::vector<Value>{parse(item)})
      if (std::ranges::find(values, value) == values.end()) values.push_back(value);
  }
  return values;
}

template <class Enum>
std::vector<Enum> up_to(Enum last) {
  std::vector<Enum> values(static_cast<std::size_t>(last) + 1);
  for (std::size_t index = 0; index < values.size(); ++index) values[index] = static_cast<Enum>(index);
  return values;
}

std::vector<Workload> parse_workloads(const BenchFlags& flags, std::span<const Collective> collectives) {
  const std::vector<DataType> types = parse_list(flags.types, up_to(DataType::complex128), parse_data_type);
  const std::vector<Op> ops = parse_list(flags.ops, up_to(Op::bit_xor), parse_op);
  const int root = parse_integer("--root", flags.root, 0, std::numeric_limits<int>::max());
  const bool on_device = parse_keyword(flags.device, std::array<std::string_view, 2>{"cpu", "cuda"}, "device") == 1;
  if (on_device && flags.shared_buffers)
    refuse("--shared-buffers are in host memory. Leave it out with --device cuda.");
  if (!on_device && !flags.nccl.empty()) refuse("--nccl races on GPUs. Add --device cuda.");
  std::vector<Workload> workloads;
  for (const Collective collective : collectives)
    for (const DataType type : collective == Collective::barrier ? std::vector{types.front()} : types)
      for (const Op op : reduces(collective) ? ops : std::vector{Op::sum})
        if (can_reduce(type, op) && !(flags.in_place && collective == Collective::send))
          workloads.push_back({collective, type, op, root, flags.in_place, flags.shared_buffers, on_device});
  if (!workloads.empty()) return workloads;
  if (reduces(collectives.front())) fold_kernel(types.front(), ops.front());  // refuses the pair by name
  refuse("send_recv cannot be in place: a receive would overwrite what is being sent.");
}

Names parse_algorithms(const BenchFlags& flags, std::span<const Collective> collectives) {
  const Settings settings = load_settings();
  if (flags.algorithms.empty() && !settings.algorithm.empty()) {
    check_algorithm_name(settings.algorithm, settings.reproducible);
    return {settings.algorithm};
  }
  std::string text = flags.algorithms;
  if (text.empty()) text = flags.report.empty() ? kAutomatic : "all";
  Names good = algorithms_of(collectives);
  good.emplace(good.begin(), kAutomatic);
  Names allowed = good;
  if (settings.reproducible) std::erase_if(allowed, std::not_fn(is_reproducible));
  Names algorithms = parse_list(text, allowed, [&](std::string_view item) {
    const std::vector<std::string_view> names(good.begin(), good.end());
    return good[parse_keyword(item, names, fmt::format("algorithm for {}", flags.collectives))];
  });
  for (const std::string& algorithm : algorithms)
    if (algorithm != kAutomatic) check_algorithm_name(algorithm, settings.reproducible);
  return algorithms;
}

std::vector<std::uint64_t> parse_sizes(const BenchFlags& flags) {
  const auto size = [](std::string_view flag, const std::string& text, std::uint64_t otherwise) {
    return text.empty() ? otherwise : parse_flag(flag, text, parse_bytes);
  };
  const std::uint64_t smallest = size("-b", flags.smallest, flags.report.empty() ? 8 : 1);
  const std::uint64_t largest =
      size("-e", flags.largest, std::max<std::uint64_t>(smallest, (flags.report.empty() ? 64 : 512) << 20));
  if (smallest > largest) refuse("the smallest size (-b), {} bytes, is above the largest (-e), {}.", smallest, largest);
  return geometric_sizes(smallest, largest, parse_integer("-f", flags.factor, 2, 1 << 30));
}

Agenda parse_agenda(const BenchFlags& flags) {
  if (!flags.overlay.empty() && flags.report.empty()) refuse("--overlay draws on a report. Add --report FILE.");
  const std::vector<Collective> collectives = parse_list(flags.collectives, up_to(Collective::send), parse_label);
  const Seconds time = parse_flag("--time", flags.time, [](std::string_view text) { return parse_time(text); });
  if (time == Seconds{}) refuse("--time must be more than zero.");
  return {parse_workloads(flags, collectives), parse_algorithms(flags, collectives), parse_sizes(flags), time};
}

// Rather than have the kernel kill a rank, or some other program, halfway through.
void check_memory(const Agenda& agenda, int ranks_on_host) {
  const double needed =
      static_cast<double>(agenda.sizes.back()) * ranks_on_host * (agenda.workloads[0].in_place ? 1 : 2);
  const double memory = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  if (needed > memory)
    refuse("the buffers of {} ranks need {}, but this host has {}. Lower -e.", ranks_on_host, format_bytes(needed),
           format_bytes(memory));
}

std::vector<Row> rows_of(const Agenda& agenda, int ranks, const Nccl* nccl) {
  std::vector<Row> rows;
  for (const Workload& workload : agenda.workloads) {
    const Names own = algorithms_of({&workload.collective, 1});
    Names algorithms = agenda.algorithms;
    std::erase_if(algorithms,
                  [&](const std::string& name) { return std::ranges::count(own, name) == 0 && name != kAutomatic; });
    if (algorithms.empty()) algorithms = {agenda.algorithms.front()};  // the collective then keeps its own choice
    if (nccl != nullptr && nccl->has(workload.collective, workload.type, workload.op, workload.in_place))
      algorithms.emplace_back(kNccl);
    const std::size_t first = rows.size();
    for (const std::uint64_t bytes : agenda.sizes)
      if (const std::size_t count = workload.count_for(bytes, ranks);
          rows.size() == first || rows.back().count != count)
        rows.push_back({workload, count, algorithms});
  }
  return rows;
}

// Where the kernel gives no model, as on Arm, the architecture.
std::string cpu_model() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);)
    if (line.starts_with("model name")) return std::string(trim(std::string_view(line).substr(line.find(':') + 1)));
  utsname system{};
  uname(&system);
  return system.machine;
}

std::string utc_date() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y-%m-%d %H:%M UTC", gmtime_r(&now, &parts));
  return text.data();
}

// Prints the table as it goes, if asked to.
void measure(Communicator& world, const Agenda& agenda, const Nccl* nccl, bool prints, Results& results) {
  const std::vector<Row> rows = rows_of(agenda, world.size(), nccl);
  Sweeper sweeper(world, agenda.algorithms, agenda.time_per_cell, {}, nccl);
  Progress progress(world, rows.size());
  if (prints) fmt::print("# Tutti {}: {}\n", version(), results.conditions());
  for (const Row& row : rows) {
    progress.begin_step(row.workload.collective, row.count * size_of(row.workload.type));
    for (const Measurement& one : sweeper.measure(row.workload, row.count, row.algorithms)) {
      progress.clear();
      const bool opens = results.measurements.empty() || results.measurements.back().title() != one.title();
      if (prints) fmt::print("{}{}", opens ? table_heading(one) : "", table_row(one, world.size()));
      results.measurements.push_back(one);
    }
    std::fflush(stdout);
  }
  results.transport_used = sweeper.transports();
  results.cpu = cpu_model();
  results.date = utc_date();
}

// The ranks of a host take its GPUs in turn.
Model take_device(Communicator& world) {
  const int device = topology_of(world).local_rank_of(world.rank()) % cuda::runtime().devices();
  set_device(device);
  world.prepare_device();
  return world.member().device_queue([&] { return device; }).model();
}

int bench(Communicator& world, const BenchFlags& flags, const Agenda& agenda, const std::optional<Results>& earlier) {
  Results results{shape_of(topology_of(world)), std::string(name(load_settings().transport)), flags.in_place,
                  flags.shared_buffers};
  results.on_device = agenda.workloads.front().on_device;
  const std::optional<Model> of_device = results.on_device ? std::optional(take_device(world)) : std::nullopt;
  const std::unique_ptr<Nccl> nccl = results.on_device ? Nccl::join(world, flags.nccl) : nullptr;
  measure(world, agenda, nccl.get(), world.rank() == 0 && !flags.json, results);
  if (world.rank() != 0) return 0;
  if (flags.json) fmt::print("{}", to_json(results, of_device.value_or(model_in_use(world))));
  if (!flags.report.empty())
    write_file(flags.report, report(results, earlier, of_device.value_or(untuned_model(world))));
  const auto wrong = std::ranges::find_if(results.measurements, [](const Measurement& one) { return one.wrong > 0; });
  if (wrong == results.measurements.end()) return 0;
  fmt::print(stderr, "tutti: results were wrong, first in {} of {} by {}.\n", wrong->title(),
             format_bytes(wrong->bytes()), wrong->chosen);
  return 1;
}

int run(const BenchFlags& flags) {
  if (!flags.transport.empty()) setenv("TUTTI_TRANSPORT", flags.transport.c_str(), 1);
  const Agenda agenda = parse_agenda(flags);
  std::optional<Results> earlier;
  const auto prepare = [&](const Shape& shape) {
    if (agenda.workloads[0].root >= shape.ranks) refuse("--root must be below the number of ranks, {}.", shape.ranks);
    check_memory(agenda, static_cast<int>(shape.ranks_per_host));
    if (!flags.overlay.empty()) earlier = results_from_json(read_file(flags.overlay), flags.overlay);
    if (!flags.report.empty()) check_writable(flags.report);
  };
  return run_job({.ranks_flag = flags.ranks,
                  .body = [&](Communicator& world) { return bench(world, flags, agenda, earlier); },
                  .prepare = prepare});
}

}  // namespace

Command bench_command() {
  static BenchFlags flags;
  return {
      .name = "bench",
      .help = "Time collectives over a range of sizes, and check their results",
      .example =
          "tutti bench all_reduce -n 4 -b 8 -e 64M -f 2\n"
          "tutti bench all_gather,reduce_scatter -n 4 --type bf16 --algorithm ring,direct --json\n"
          "tutti bench all_reduce -n 2 --device cuda --type bf16\n"
          "mpirun -n 16 tutti bench --report all_reduce.html",
      .flags = {{"collective", &flags.collectives, "Collectives, with commas between; send_recv; or all"},
                {"-n,--ranks", &flags.ranks, kRanksHelp},
                {"-b,--min-bytes", &flags.smallest,
                 "The smallest size of a rank's largest buffer (8; one element in a report)"},
                {"-e,--max-bytes", &flags.largest, "The largest size (64MiB; 512MiB in a report)"},
                {"-f,--factor", &flags.factor, "From one size to the next"},
                {"-d,--type", &flags.types, "Types, or all"},
                {"-o,--op", &flags.ops, "Ops, or all"},
                {"-r,--root", &flags.root, "The root, where there is one"},
                {"--algorithm", &flags.algorithms, "Algorithms, or all (auto; all in a report)"},
                {"--transport", &flags.transport, "auto, shm, tcp or fabric"},
                {"--device", &flags.device, "cpu, or cuda for buffers on a GPU"},
                {"--nccl", &flags.nccl,
                 "The NCCL library to race on GPUs, or none (libnccl.so.2, if each rank has a GPU)"},
                {"--in-place", &flags.in_place, "Use one buffer for input and output"},
                {"--shared-buffers", &flags.shared_buffers, "Take the buffers from tutti_alloc"},
                {"--time", &flags.time, "About how long to spend on each line of the table"},
                {"--json", &flags.json, "Print JSON in place of the table"},
                {"--report", &flags.report, "Write a web page with plots to this file"},
                {"--overlay", &flags.overlay, "Draw the --json output of an earlier run in the report too"}},
      .run = [] { return run(flags); },
  };
}

}  // namespace tutti::cli
