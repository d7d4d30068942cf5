// The numeric addresses of a TCP connection's two ends.
#pragma once

#include <string>

namespace tutti {

std::string local_address(int socket);
/// Empty once the connection is broken.
std::string remote_address(int socket);

}  // namespace tutti
