// Buffers of float32, bfloat16 and float16, to and from plain floats.
#pragma once

#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "reduce/reference.hpp"

namespace tutti::testing {

using Floats = std::vector<float>;

inline Bytes to_bytes(const Floats& values, DataType type) {
  Bytes bytes(values.size() * size_of(type));
  for (std::size_t index = 0; index < values.size(); ++index) {
    const std::uint32_t bits = type == DataType::float32 ? std::bit_cast<std::uint32_t>(values[index])
                                                         : narrow_format(type).encode(values[index]);
    std::memcpy(&bytes[index * size_of(type)], &bits, size_of(type));
  }
  return bytes;
}

inline Floats to_floats(const Bytes& bytes, DataType type) {
  Floats values(bytes.size() / size_of(type));
  for (std::size_t index = 0; index < values.size(); ++index) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, &bytes[index * size_of(type)], size_of(type));
    values[index] = type == DataType::float32 ? std::bit_cast<float>(bits) : narrow_format(type).decode(bits);
  }
  return values;
}

inline Floats normal_floats(std::size_t count, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::normal_distribution<float> normal;
  Floats values(count);
  for (float& value : values) value = normal(random);
  return values;
}

/// In the L2 norm.
inline double relative_error(const Floats& found, const Floats& exact) {
  double error = 0, size = 0;
  for (std::size_t index = 0; index < exact.size(); ++index) {
    error += std::pow(double{found[index]} - exact[index], 2);
    size += std::pow(double{exact[index]}, 2);
  }
  return error == 0 ? 0 : std::sqrt(error / size);
}

}  // namespace tutti::testing
