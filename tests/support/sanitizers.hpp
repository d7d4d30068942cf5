#pragma once

namespace tutti::testing {

/// Clang's builds are those for sanitizers.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || defined(__clang__)
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

/// For a number of seeds. A sanitizer makes each ten times as slow, and learns little from more of them.
constexpr int fewer_if_sanitized(int count) { return kSanitized ? count / 10 : count; }

}  // namespace tutti::testing
