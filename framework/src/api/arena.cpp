#include <backplane/arena.hpp>

#include "core/layouts.hpp"
#include "device/device_state.hpp"

namespace backplane {
namespace {

detail::ArenaSet::Handle& handle_of(const Arena& arena) {
  return detail::Access::get<detail::ArenaSet::Handle>(arena);
}
detail::ArenaState& arena_of(const Arena& arena) { return handle_of(arena).arena; }

}  // namespace

Device Arena::device() const { return detail::Access::handle<Device>(*handle_of(*this).device); }
const std::string& Arena::name() const { return arena_of(*this).name(); }

Buffer Arena::allocate(std::uint64_t bytes) const {
  return arena_of(*this).allocate(*handle_of(*this).device, bytes);
}

Tensor Arena::empty(const Dims& shape, DType dtype) const {
  return {allocate(detail::dense_bytes(shape, dtype)), shape, dtype};
}

Arena::Mark Arena::mark() const {
  Mark mark;
  mark.arena_ = arena_of(*this).id();
  mark.serial_ = arena_of(*this).mark();
  return mark;
}

void Arena::check(const Mark& mark) const { arena_of(*this).check_mark(mark.arena_, mark.serial_); }
void Arena::revert(const Mark& mark) const { arena_of(*this).revert(mark.arena_, mark.serial_); }
void Arena::reset() const { arena_of(*this).reset(); }
std::uint64_t Arena::used() const { return arena_of(*this).used(); }
std::uint64_t Arena::reserved() const { return arena_of(*this).reserved(); }

}  // namespace backplane
