// What passes over a control connection. Nothing here does I/O.
//
//   caller                      callee
//     Hello  ------------>             fixed size; each holds a fresh challenge
//               <------------  Hello
//     proof     ------------>             the caller goes first, so a stranger gets nothing to guess the secret from
//               <------------  proof
//     (TLS handshake, if either asked)
//     RpcHeader, request ---->
//               <------------  RpcHeader, answer
//
// The connection then closes, or goes on as a data link.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tutti {

/// Grows whenever anything that ranks send each other changes, on control connections or on links.
inline constexpr std::uint32_t kWireVersion = 3;

/// Its size, and its first two fields, are the same in every version.
struct Hello {
  static constexpr std::uint64_t kMagic = 0x0a0d'0069'7474'7574;  // "tutti\0\r\n"

  std::uint64_t magic = kMagic;
  std::uint32_t version = kWireVersion;
  std::uint16_t tls = 0;     // not 0: this end asks for it
  std::uint16_t tool = 0;    // not 0: the caller will prove the user's secret, not the job's
  std::uint64_t callee = 0;  // see identity_of(); in the callee's own hello, 0 if that is nobody here
  std::array<char, 32> challenge{};
};

/// Its bytes, with a fresh challenge.
std::string challenge_with(Hello hello);
/// Nothing, if the bytes are not from Tutti. In another version's hello only the version has a meaning.
std::optional<Hello> parse_hello(std::string_view bytes);

/// Whom a caller asks for, as several share a port and ports are used again. It comes from the name of the callee's
/// Unix socket, up to any '/'.
std::uint64_t identity_of(std::string_view local_socket);

inline constexpr std::size_t kProofBytes = 32;
enum class Purpose : char { caller_proof = 'a', callee_proof = 'b', tls_key = 'k' };
/// `hellos` are the bytes of both, the caller's first.
std::string prove(std::string_view secret, Purpose purpose, std::string_view hellos);

struct RpcHeader {
  static constexpr std::size_t kLongestText = std::size_t{64} << 20;
  enum class Kind : std::uint8_t { message, no_service, failure };

  Kind kind = Kind::message;
  std::uint8_t descriptors = 0;
  std::uint16_t service_bytes = 0;  // the service's name follows, and then the text
  std::uint32_t text_bytes = 0;
};

std::string bytes_of(const RpcHeader& header);
/// Nothing, if a field is out of range.
std::optional<RpcHeader> parse_header(std::string_view bytes);

}  // namespace tutti
