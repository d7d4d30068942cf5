// All that Tutti asks of CUDA. libtutti_cuda.so implements it, and so does the tests' simulation.
#pragma once

#include <array>
#include <optional>
#include <tutti/device.hpp>

#include "cuda/program.hpp"

namespace tutti::cuda {

using Uuid = std::array<char, 16>;
using IpcHandle = std::array<char, 64>;

struct Event {
  void* handle = nullptr;
};

struct Graph {
  void* handle = nullptr;
};

struct DeviceInfo {
  Uuid uuid{};
  int multiprocessors = 0;
};

struct Residence {
  bool reachable = false;  // by kernels, at this address
  int device = -1;         // -1 for pinned host memory too
};

/// Thread-safe. Methods act on the calling thread's current device, and throw std::runtime_error with CUDA's words.
class Runtime {
 public:
  virtual ~Runtime() = default;

  virtual int devices() = 0;
  virtual int current_device() = 0;
  virtual void set_device(int device) = 0;
  /// Whether this process has a context there. set_device() makes one, which takes much of a GPU's memory.
  virtual bool is_in_use(int device) = 0;
  /// Also loads the kernel, which may wait for other kernels and so must not be left to a launch.
  virtual DeviceInfo describe() = 0;
  /// Whether NVLink joins this device to that one. False if this process cannot see it.
  virtual bool has_nvlink_to(const Uuid& other) = 0;
  virtual Residence locate(const void* pointer) = 0;

  virtual std::byte* allocate(std::size_t bytes) = 0;
  /// Waits for the device. Only for a user's memory: see memory.hpp.
  virtual void deallocate(void* allocation) = 0;
  /// Host memory that every device reaches at the same address.
  virtual std::byte* allocate_pinned(std::size_t bytes) = 0;
  virtual IpcHandle share(std::byte* allocation) = 0;
  /// For another process's memory.
  virtual std::byte* open(const IpcHandle& handle) = 0;
  /// For this process's memory on another device.
  virtual void enable_access_to(int device) = 0;

  /// A stream that does not wait for the default one.
  virtual Stream create_stream() = 0;
  virtual void destroy(Stream stream) = 0;
  virtual void copy(void* to, const void* from, std::size_t bytes, Stream stream) = 0;
  virtual void clear(void* memory, std::size_t bytes, Stream stream) = 0;
  virtual void launch(const Launch& launch, Stream stream) = 0;
  /// Runs on a thread of CUDA's when the stream reaches it. It must neither block nor call CUDA.
  virtual void call_host(void (*function)(void*), void* argument, Stream stream) = 0;
  virtual void synchronize(Stream stream) = 0;

  virtual Event create_event() = 0;
  virtual void destroy(Event event) = 0;
  virtual void record(Event event, Stream stream) = 0;
  virtual void wait(Stream stream, Event event) = 0;
  /// Whether the work before its last record is over. Throws if any work on the device has crashed.
  virtual bool has_happened(Event event) = 0;

  /// What tells the stream's capture from all others, or 0 if it is not being captured.
  virtual Word capture_of(Stream stream) = 0;
  /// In a capture, record() and wait() order only what the graph holds. These act at each replay, on work outside it.
  virtual void record_on_replay(Event event, Stream stream) = 0;
  virtual void wait_on_replay(Stream stream, Event event) = 0;
  /// For tests, which then run alike on both runtimes. The graph lives until the process ends.
  virtual void begin_capture(Stream stream) = 0;
  virtual Graph end_capture(Stream stream) = 0;
  virtual void replay(Graph graph, Stream stream) = 0;
};

/// What a library exports. It returns null unless `layout` is its own kLayout.
using MakeRuntime = Runtime* (*)(std::size_t layout);
inline constexpr const char* kMakeRuntime = "tutti_cuda_runtime";
/// Tells a library from another build. The first term counts changes that leave the sizes alone.
inline constexpr std::size_t kLayout = (std::size_t{2} << 56) + (sizeof(Launch) << 40) + (sizeof(KernelTask) << 28) +
                                       (sizeof(Port) << 20) + sizeof(Mailbox);

/// Loads the library on first use. Refuses, with the cause, if there is none or it finds no GPU.
Runtime& runtime();
/// The same, but null.
Runtime* find_runtime() noexcept;
/// The device that holds this memory, or -1, as the driver itself says. It serves where there is no runtime, so that
/// device memory is refused and not taken for the host's.
int ask_driver_for_device(const void* pointer) noexcept;

/// Makes a device current for as long as it lives. A thread that had none in use keeps it.
class OnDevice {
 public:
  explicit OnDevice(int device);
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice();

 private:
  std::optional<int> before_;
};

}  // namespace tutti::cuda
