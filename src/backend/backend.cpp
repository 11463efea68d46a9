#include "backend/backend.hpp"

namespace ricci::backend {

void throw_failed_check(const std::vector<ir::CheckSite>& checks, const Status& status) {
  const ir::CheckSite& site = checks.at(status.check - 1);
  throw Error(site.kind, site.message(status.culprit));
}

void Backend::submit(const Submission& submission) {
  Status status;
  submission.launch_all(submission.checks != nullptr ? &status : nullptr);
  if (status.check != 0) throw_failed_check(**submission.checks, status);
}

}  // namespace ricci::backend
