#include "stream/graph.hpp"

void backplane::Graph::replay() const { detail::Access::get<detail::Recording>(*this).replay(); }
