#include <filesystem>
#include <fstream>

#include "c_api/comms.hpp"
#include "reduce/floats.hpp"

namespace tutti::testing {
namespace {

constexpr std::size_t kCount = 20'000;

TEST(CApi, ACompressedViewRoundsItsCallsAndKeepsWhatWasLost) {
  const auto profile = std::filesystem::temp_directory_path() / ("tutti-slow-links-" + std::to_string(getpid()));
  std::ofstream(profile) << R"({"version": 1, "within_host": {"latency": "1us", "bandwidth": "1Gb/s"}})";
  const std::string setting = "PROFILE=" + profile.string();
  const std::array<const char*, 2> settings = {setting.c_str(), nullptr};
  MemoryStore store;
  run_threads(2, [&](int rank) {
    tutti_options_t options = options_for(store, rank, 2);
    options.settings = settings.data();
    tutti_comm_t comm = nullptr, view = nullptr;
    ok(tutti_init_with(&comm, &options));
    const Floats own = normal_floats(kCount, rank);
    Floats residual(kCount), exact(kCount), rounded(kCount), again(kCount);
    ok(tutti_compressed(comm, TUTTI_COMPRESSION_INT8, residual.data(), kCount, &view));

    ok(tutti_all_reduce(view, own.data(), rounded.data(), kCount, TUTTI_FLOAT32, TUTTI_SUM));
    tutti_request_t request = nullptr;
    ok(tutti_iall_reduce(view, own.data(), again.data(), kCount, TUTTI_FLOAT32, TUTTI_SUM, &request));
    ok(tutti_wait(&request, nullptr));
    EXPECT_EQ(again, rounded);
    ok(tutti_all_reduce(comm, own.data(), exact.data(), kCount, TUTTI_FLOAT32, TUTTI_SUM));
    EXPECT_NEAR(relative_error(rounded, exact), 0.007, 0.003);

    ok(tutti_all_reduce(comm, residual.data(), residual.data(), kCount, TUTTI_FLOAT32, TUTTI_SUM));
    for (std::size_t index = 0; index < kCount; ++index) rounded[index] += residual[index] / 2;  // of two calls
    EXPECT_LT(relative_error(rounded, exact), 1e-6);

    tutti_comm_t refused = nullptr;
    expect_refused(tutti_compressed(comm, 0, nullptr, 0, &refused), "not a tutti_compression_t");
    expect_refused(tutti_compressed(comm, TUTTI_COMPRESSION_FP8, nullptr, 1, &refused), "residual");
    expect_refused(tutti_on_stream(view, nullptr, &refused), "GPU");
    ok(tutti_barrier(comm));
    ok(tutti_destroy(view));
    ok(tutti_destroy(comm));
  });
  std::filesystem::remove(profile);
}

}  // namespace
}  // namespace tutti::testing
