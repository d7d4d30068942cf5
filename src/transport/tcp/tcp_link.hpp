#pragma once

#include <memory>

#include "transport/link.hpp"
#include "transport/tcp/striped_stream.hpp"

namespace tutti {

std::unique_ptr<Link> make_tcp_link(std::shared_ptr<StripedStream> stream);

}  // namespace tutti
