// What a rank keeps in its device's memory at the peak of a step.
#pragma once

#include <optional>

#include "planning/layout.hpp"

namespace tutti::planning {

/// In bytes.
struct Memory {
  double parameters = 0;
  double gradients = 0;
  double optimizer = 0;
  double activations = 0;
  double buffers = 0;  // layers that are sharded at rest, but whole while in use

  double total() const { return parameters + gradients + optimizer + activations + buffers; }
  /// Unset if the device's memory is unknown.
  std::optional<bool> fits(const Device& device) const {
    return device.memory > 0 ? std::optional(total() <= device.usable_memory()) : std::nullopt;
  }
};

/// Of the rank that needs most.
Memory memory_of(const TrainingJob& job, const Layout& layout);

}  // namespace tutti::planning
