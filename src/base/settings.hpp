#pragma once

#include <tutti/types.hpp>

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "base/log.hpp"

namespace tutti {

enum class Transport { automatic, shm, tcp, fabric };

std::string_view name(Transport transport);

/// Where ranks differ, the later one wins.
enum class DevicePath { automatic, direct, staged };

struct PortRange {
  std::uint16_t first = 0;  // 0: any free port
  std::uint16_t last = 0;
};

/// Every setting. The table in settings.cpp names, parses and explains them.
struct Settings {
  LogLevel debug = LogLevel::warn;
  std::string algorithm;  // in lower case; empty: the cost model chooses
  Transport transport = Transport::automatic;
  Seconds timeout{600};
  bool reproducible = false;
  bool reorder = false;  // a reduction on one host may leave rank order
  Compression compression = Compression::none;
  std::size_t buffer_limit = std::size_t{512} << 20;  // for messages taken in before their receive is posted
  std::string secret;
  std::string interface;
  PortRange port_range;
  bool tls = false;
  std::string profile;  // a file from `tutti tune`
  bool ledger = false;  // print the ledger at exit
  std::string trace;    // where the timeline goes
  DevicePath device_path = DevicePath::automatic;
  int device_blocks = 0;  // 0: as many as suit the GPU
  std::string cuda_library;
};

struct SettingEntry {
  /// What holds for the process is read before there is a communicator, and so only from the environment.
  enum class Scope { communicator, process };

  std::string_view name;  // without TUTTI_
  void (*parse)(std::string_view text, Settings& settings);
  std::string_view help;
  Scope scope = Scope::communicator;
};

std::span<const SettingEntry> settings_table();

/// The defaults, then the TUTTI_* variables, then `overrides`, whose names may have the prefix or not. An empty value
/// means the default. A misspelt variable gets one warning; a misspelt override is refused.
Settings load_settings(const std::map<std::string, std::string>& overrides = {});

}  // namespace tutti
