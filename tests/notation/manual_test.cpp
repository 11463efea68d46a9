// Runs each line of the manual's `ricci` blocks, on its page's arguments, and compares the result with its comment.
#include <filesystem>
#include <fstream>

#include "notation/fixture.hpp"

namespace {

std::vector<std::string> lines_of_blocks(const std::filesystem::path& page, const std::string& language) {
  std::ifstream manual(page);
  std::vector<std::string> lines;
  bool inside = false;
  for (std::string line; std::getline(manual, line);) {
    if (line.starts_with("```")) {
      inside = line == "```" + language;
    } else if (inside) {
      lines.push_back(line);
    }
  }
  return lines;
}

// A number, a vector or a matrix, of floats if any is written with a point.
ri::Array read_array(const std::string& text) {
  Numbers numbers;
  for (std::size_t at = 0; (at = text.find_first_of("-0123456789", at)) != std::string::npos;) {
    std::size_t length = 0;
    numbers.push_back(std::stold(text.substr(at), &length));
    at += length;
  }
  const auto brackets = static_cast<std::size_t>(std::count(text.begin(), text.end(), '['));
  const ri::Shape shape = brackets == 0   ? ri::Shape{}
                          : brackets == 1 ? ri::Shape{numbers.size()}
                                          : ri::Shape{brackets - 1, numbers.size() / (brackets - 1)};
  return support::array_of(text.find('.') == std::string::npos ? ri::int64 : ri::float64, shape, numbers);
}

ri::Arguments sample_arguments(const std::filesystem::path& page, const ri::Kernel& kernel, ri::Device device) {
  ri::Arguments arguments;
  for (const std::string& line : lines_of_blocks(page, "ricci-arguments")) {
    const std::string name = line.substr(0, line.find(' '));
    if (std::find(kernel.inputs().begin(), kernel.inputs().end(), name) == kernel.inputs().end()) continue;
    const ri::Array array = read_array(line.substr(name.size()));
    arguments.emplace_back(name, array.rank() == 0 ? ri::Argument(array.item<int>()) : ri::Argument(array.to(device)));
  }
  return arguments;
}

}  // namespace

TEST_P(Notation, TheManualsExamplesHold) {
  std::vector<std::pair<std::filesystem::path, std::string>> lines;
  for (const auto& entry : std::filesystem::directory_iterator("docs")) {
    const std::filesystem::path& page = entry.path();
    if (page.extension() != ".md") continue;
    for (const std::string& line : lines_of_blocks(page, "ricci")) lines.emplace_back(page, line);
  }
  ASSERT_GT(lines.size(), 20U);
  for (const auto& [page, line] : lines) {
    SCOPED_TRACE(line);
    const std::string comment = line.substr(line.find("# ") + 2), marker = " with origin ";
    try {
      const ri::Array got = eval(line, sample_arguments(page, ri::Kernel(line), device()));
      const std::size_t origin = comment.find(marker);
      const ri::Array want = read_array(comment.substr(0, origin));
      EXPECT_EQ(got.shape(), want.shape());
      EXPECT_EQ(numbers_of(got), numbers_of(want));
      if (origin != std::string::npos) {
        EXPECT_EQ(got.origin(), ri::Shape{std::stoi(comment.substr(origin + marker.size()))});
      }
    } catch (const ri::Error& error) {
      EXPECT_EQ(std::string(to_string(error.kind())) + " error", comment) << error.what();
    }
  }
}
