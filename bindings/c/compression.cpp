// Views of a communicator, whose calls ask for compression.
#include "boundary.hpp"

using namespace tutti::c;

tutti_status_t tutti_compressed(tutti_comm_t comm, tutti_compression_t compression, float* residual, size_t count,
                                tutti_comm_t* view) {
  static_assert(TUTTI_COMPRESSION_INT8 + 1 == tutti::kCompressions);
  return guarded([&] {
    tutti_comm_t& result = cleared(view, "view");
    if (compression < TUTTI_COMPRESSION_NONE || compression > TUTTI_COMPRESSION_INT8)
      tutti::refuse("compression {} is not a tutti_compression_t. Use one such as TUTTI_COMPRESSION_INT8.",
                    compression);
    if (count > 0) required(residual, "residual");
    if (required(comm, "comm").stream) refuse_compression_on_stream();
    result = new tutti_comm(*comm);
    result->is_view = true;
    result->compressed.emplace(*result->communicator, static_cast<tutti::Compression>(compression),
                               std::span(residual, count));
  });
}
