// The arguments of ricci-mpi, split along the axis that an index runs through.
#pragma once

#include "group.hpp"
#include "job.hpp"

namespace ricci::cli {

/// Collective. An index that the program lacks, or that is serial, is an error.
mpi::Arguments split_arguments(const mpi::Group& group, const Job& job, const std::string& index);

}  // namespace ricci::cli
