// The failure promises on a GPU: a named error on every rank, and a stream that goes on.
#include <latch>

#include "base/clock.hpp"
#include "cuda/simulated_ranks.hpp"

namespace tutti::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::internal::CaptureStderr;
using ::testing::internal::GetCapturedStderr;

TUTTI_ON_BOTH_PATHS(DeviceFailures);

/// Waits for the stream first, as a CUDA program does, and only then asks.
auto all_reduce_of(Communicator& world, std::size_t count) {
  return [&world, count] {
    const Integers values(count);
    const Request request = world.on({}).all_reduce(values, values);
    simulated_synchronize(nullptr);
    request.wait();
  };
}

void wait_for_verdict(const Communicator& world) {
  const Instant deadline = after(Seconds(60));
  while (!world.error() && Clock::now() < deadline) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  ASSERT_TRUE(world.error()) << "no verdict came";
}

TEST_P(DeviceFailures, RanksThatDisagreeAreNamed) {
  std::latch told(3);
  run(3, {}, [&](Communicator& world) {
    EXPECT_THAT(all_reduce_of(world, world.rank() == 2 ? 1500 : 1000),
                AllOf(throws<Mismatch>("count=1500, int32, sum, on a GPU"), throws<Mismatch>("rank 2")));
    told.arrive_and_wait();
  });
}

TEST_P(DeviceFailures, AHostCallDoesNotMeetADeviceCall) {
  std::latch told(2);
  run(2, {}, [&](Communicator& world) {
    world.prepare_device();
    std::vector<int> values(10);
    const auto call = [&] { world.rank() == 0 ? all_reduce_of(world, 10)() : void(world.all_reduce(values, values)); };
    EXPECT_THAT(call, throws<Mismatch>("the same kind of memory"));
    told.arrive_and_wait();
  });
}

TEST_P(DeviceFailures, ARankWhoseStreamNeverReachesTheCallIsNamed) {
  std::latch enqueued(3);
  std::latch told(3);
  run(3, {}, [&](Communicator& world) {
    world.prepare_device();
    // Rank 1's stream waits for a message that is sent only after the verdict.
    Communicator alone = world.subgroup(std::array{world.rank()});
    const Integers gate(1);
    const Integers values(100'000);
    if (world.rank() == 1) alone.on({}).recv(gate, 0);
    const std::jthread opener([&] {
      wait_for_verdict(world);
      if (world.rank() == 1) alone.send(std::array{7}, 0);
    });
    const Request request = world.on({}).all_reduce(values, values);
    enqueued.arrive_and_wait();
    world.set_timeout(Seconds(0.5));
    simulated_synchronize(nullptr);
    EXPECT_THAT([&] { request.wait(); }, throws<Timeout>("rank 1"));
    told.arrive_and_wait();
  });
}

TEST_P(DeviceFailures, AbortEndsRunningAndQueuedKernels) {
  std::latch prepared(2);
  std::latch told(1);
  run(2, {}, [&](Communicator& world) {
    world.prepare_device();
    prepared.arrive_and_wait();
    if (world.rank() == 1) return told.wait();
    const Integers values(10);
    world.on({}).all_reduce(values, values);
    world.on({}).recv(values, 1);
    const Request last = world.on({}).barrier();
    world.abort("enough");
    simulated_synchronize(nullptr);
    EXPECT_THAT([&] { last.wait(); }, throws<Aborted>("enough"));
    EXPECT_THAT([&] { world.on({}).barrier(); }, throws<Aborted>("enough"));
    told.count_down();
  });
}

TEST_P(DeviceFailures, ACrashedDeviceOrARefusedLaunchFailsAllRanks) {
  for (const bool crashes : {true, false}) {
    std::latch prepared(2);
    std::latch told(2);
    run(2, {}, [&](Communicator& world) {
      world.prepare_device();
      prepared.arrive_and_wait();
      const auto call = [&] {
        if (world.rank() == 1 && crashes) {
          simulated_compute(nullptr, 0.05);
          simulated_crash(nullptr);
        }
        if (world.rank() == 1 && !crashes) simulated_fault("launch");
        all_reduce_of(world, 10)();
      };
      EXPECT_THAT(call, throws<SystemError>("GPU 1 of rank 1 failed"));
      told.arrive_and_wait();
    });
  }
}

// AddressSanitizer is what sees it fail.
TEST_P(DeviceFailures, WhatARefusedLaunchLeftOnItsStreamMayOutliveTheGroup) {
  run(2, {}, [&](Communicator& world) {
    std::optional<Communicator> part = world.split(0);
    part->prepare_device();
    world.barrier();
    if (world.rank() == 1) {
      const Integers values(10);
      simulated_compute(nullptr, 0.5);
      simulated_fault("launch");
      EXPECT_THAT([&] { part->on({}).all_reduce(values, values); }, throws<SystemError>("GPU 1 of rank 1 failed"));
      part.reset();
      simulated_synchronize(nullptr);
    }
    world.barrier();
  });
}

TEST(DeviceMessageFailures, AReceiveThatDoesNotFitOrIsNeverMetIsAnError) {
  std::latch told(2);
  run_on_gpus(2, {}, [&](Communicator& world) {
    const Integers values(10 + world.rank());
    if (world.rank() == 0) {
      world.on({}).send(values, 1);
      wait_for_verdict(world);
    } else {
      EXPECT_THAT([&] { world.on({}).recv(values, 0).wait(); }, throws<Mismatch>("does not fit"));
    }
    told.arrive_and_wait();
  });
  std::latch enqueued(2);
  std::latch timed_out(2);
  run_on_gpus(2, {}, [&](Communicator& world) {
    const Integers values(10);
    world.on({}).recv(values, 1 - world.rank());
    enqueued.arrive_and_wait();
    world.set_timeout(Seconds(0.3));
    simulated_synchronize(nullptr);
    wait_for_verdict(world);
    timed_out.arrive_and_wait();
    ASSERT_TRUE(world.error());
    EXPECT_THAT(world.error()->what(), AllOf(HasSubstr("rank 0"), HasSubstr("rank 1"), HasSubstr("recv")));
  });
}

TEST(DeviceArguments, AreRefusedAndTheGroupLivesOn) {
  run_on_gpus(1, {}, [](Communicator& world) {
    const Integers own(4, 1);
    world.prepare_device();
    std::vector<int> on_host(4);
    EXPECT_THAT([&] { world.on({}).all_reduce(on_host, own); }, throws<InvalidArgument>("the input is host memory"));
    set_device(3);
    const Integers elsewhere(4);
    EXPECT_THAT([&] { world.on({}).all_reduce(own, elsewhere); },
                throws<InvalidArgument>("on GPU 3, but this group uses GPU 0"));
    EXPECT_EQ(current_device(), 3);
    set_device(0);
    all_reduce_of(world, 4)();
  });
}

/// What the group says when rank 1 has this fault, or when all ranks use device 0. Its calls must work all the same.
std::string log_of_path(const char* level, const char* fault, bool share_a_gpu = false) {
  CaptureStderr();
  run_on_gpus(3, {{"DEBUG", level}}, [&](Communicator& world) {
    if (share_a_gpu) set_device(0);
    if (world.rank() == 1) simulated_fault(fault);
    if (std::string_view(fault) == "peer_writes") world.set_timeout(Seconds(2));
    const Stream stream{simulated_create_stream()};
    const Integers values(50'000, world.rank(), stream);
    world.on(stream).all_reduce(values, values).wait();
    EXPECT_TRUE(values.read(stream) == Integers::counting(50'000, 3, 3));
  });
  return GetCapturedStderr();
}

TEST(DevicePaths, AreChosenByWhatWorks) {
  EXPECT_THAT(log_of_path("INFO", ""), HasSubstr("the direct path, over NVLink"));
  EXPECT_THAT(log_of_path("INFO", "", true), HasSubstr("staged path, as rank 0 and rank 1 share a GPU"));
  EXPECT_THAT(log_of_path("INFO", "share"), HasSubstr("rank 1 cannot share its GPU's memory"));
  EXPECT_THAT(log_of_path("INFO", "enable_access"), HasSubstr("rank 1 cannot reach a neighbour's GPU"));
}

TEST(DevicePaths, AFailedCheckGivesOneWarning) {
  const std::string log = log_of_path("WARN", "peer_writes");
  EXPECT_THAT(log, HasSubstr("failed the check of the direct path"));
  EXPECT_EQ(log.find("failed the check"), log.rfind("failed the check"));
}

}  // namespace
}  // namespace tutti::testing
