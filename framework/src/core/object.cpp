#include "core/object.hpp"

#include "core/text.hpp"

namespace backplane::detail {

void retain(Object* object) noexcept { intrusive_ptr_add_ref(object); }
void release(Object* object) noexcept { intrusive_ptr_release(object); }

void refuse_handle(const Object* object) {
  if (object == nullptr) refuse("the handle is empty: it was default-constructed or moved from");
  fail(ErrorCode::forked, "the handle was made before fork, and belongs to the parent process; ",
       "open the device again in this process");
}

}  // namespace backplane::detail
