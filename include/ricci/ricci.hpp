// All of Ricci's interface but MPI. A name that lies in `detail` or begins with `detail_` is no part of it.
#pragma once

#include <ricci/array.hpp>
#include <ricci/cache.hpp>
#include <ricci/control.hpp>
#include <ricci/create.hpp>
#include <ricci/device.hpp>
#include <ricci/dlpack.hpp>
#include <ricci/dtype.hpp>
#include <ricci/error.hpp>
#include <ricci/explanation.hpp>
#include <ricci/fold_kernel.hpp>
#include <ricci/folds.hpp>
#include <ricci/function.hpp>
#include <ricci/gradient.hpp>
#include <ricci/kernel.hpp>
#include <ricci/math.hpp>
#include <ricci/memory.hpp>
#include <ricci/npy.hpp>
#include <ricci/options.hpp>
#include <ricci/overrides.hpp>
#include <ricci/random.hpp>
#include <ricci/record.hpp>
#include <ricci/shape.hpp>
#include <ricci/special.hpp>
#include <ricci/value.hpp>
#include <ricci/value_of.hpp>
