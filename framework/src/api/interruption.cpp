#include "core/interruption.hpp"

#include <backplane/interruption.hpp>

void backplane::detail::set_interruption_check(bool (*check)()) { interruption_check = check; }
