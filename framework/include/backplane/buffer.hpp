#pragma once

#include <backplane/handle.hpp>
#include <cstdint>
#include <vector>

namespace backplane {

class Device;
class Stream;

/// Bytes of device memory. Dropping a buffer that queued work still uses is safe.
class BACKPLANE_API Buffer : public detail::Handle<Buffer> {
 public:
  Device device() const;
  std::uint64_t size() const;
  /// A part of this buffer, which shares its memory and keeps it alive.
  Buffer slice(std::uint64_t offset, std::uint64_t bytes) const;
  /// False while a view of `Stream::constant` has any of its bytes.
  bool is_writable() const;
  /// The streams whose queued work may use its memory. Wait for them before another library does.
  std::vector<Stream> streams() const;
};

}  // namespace backplane
