#pragma once

#include <algorithm>
#include <backplane/device.hpp>
#include <optional>
#include <vector>

namespace backplane {

/// Devices that share one job, of any backends. `Registry::open_all` gives all of one backend's.
class DeviceGroup {
 public:
  /// Keeps the order, and enables peer access wherever it is possible. Throws `invalid_argument`
  /// for no members, or for two opens of one device.
  explicit DeviceGroup(std::vector<Device> members) : members_(std::move(members)) {
    if (members_.empty()) throw Error(ErrorCode::invalid_argument, "a group needs a device");
    for (std::size_t i = 0; i < size(); ++i) {
      for (std::size_t j = 0; j < i; ++j) {
        if (members_[i].id() == members_[j].id())
          throw Error(ErrorCode::invalid_argument, members_[i].id() + " is in the group twice");
      }
    }
    for (const Device& member : members_) {
      for (const Device& other : members_) {
        if (member != other) member.enable_peer_access(other);
      }
    }
  }

  std::size_t size() const { return members_.size(); }
  auto begin() const { return members_.begin(); }
  auto end() const { return members_.end(); }
  /// Throws `invalid_argument` past the end.
  const Device& operator[](std::size_t position) const {
    if (position >= size()) {
      throw Error(ErrorCode::invalid_argument, "a group of " + std::to_string(size()) +
                                                   " has no member " + std::to_string(position));
    }
    return members_[position];
  }

  /// Makes that member current on this thread.
  void set_active(std::size_t position) const { (*this)[position].make_current(); }
  /// The position of the member that is current on this thread, even if another library made it so.
  std::optional<std::size_t> active() const {
    std::optional<std::size_t> found;
    for (std::size_t i = 0; i < size(); ++i) {
      // A driver keeps its current device while another backend's is made current.
      if (members_[i].is_current() && (!found || members_[i].was_made_current_last())) found = i;
    }
    return found;
  }

  void set_tensor_cores(bool allowed) const {
    for (const Device& member : members_) member.set_tensor_cores(allowed);
  }
  /// Whether they are on for every member.
  bool tensor_cores() const {
    return std::all_of(begin(), end(), [](const Device& member) { return member.tensor_cores(); });
  }

 private:
  std::vector<Device> members_;
};

}  // namespace backplane
