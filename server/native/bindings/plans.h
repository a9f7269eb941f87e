#pragma once

#include <memory>

#include "executor/plan.h"

namespace doppio {

// Python's handle on something that native threads may outlive it with. Unlike nanobind's own shared_ptr support, it
// lets them drop their share without the GIL.
template <typename T>
struct Shared {
  std::shared_ptr<const T> pointer;
};

using SharedPlan = Shared<Plan>;

}  // namespace doppio
