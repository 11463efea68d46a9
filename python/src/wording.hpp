#pragma once

#include <string>
#include <string_view>

namespace ricci::python {

/// One of the library's messages, with Python's spellings in place of those of C++.
std::string in_python_terms(std::string_view message);

}  // namespace ricci::python
