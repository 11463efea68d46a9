// Maps a program over a batch, as vmap does: each kernel that depends on the member gains a first axis.
#pragma once

#include <map>

#include "ir/program.hpp"

namespace ricci::transform {

using BatchedInputs = std::map<std::uint32_t, std::shared_ptr<const detail::Layout>>;

/// `inputs` gives the slots that differ between members, each with the layout of the whole batch, whose first axis has
/// `size` members. Every output gains such an axis too. Work that no member affects is still done once.
void batch(ir::Program& program, const BatchedInputs& inputs, std::int64_t size);

/// The row-major layout of `size` arrays like `member`.
detail::Layout stacked_layout(const detail::Layout& member, std::int64_t size);

}  // namespace ricci::transform
