// PNG images, through libpng: rows, columns, and channels if there are several. Samples are never gamma-corrected.
#include <png.h>

#include <algorithm>
#include <csetjmp>
#include <exception>

#include "base/container.hpp"
#include "base/fail.hpp"
#include "io/formats.hpp"

namespace ricci::io {
namespace {

/// libpng allocates rows of its own before it reads any.
constexpr png_uint_32 widest_image = 1 << 24;

/// libpng reports an error by a long jump, which this turns into an exception.
class PngSession {
 public:
  enum class Mode : std::uint8_t { read, write };

  PngSession(Mode mode, std::string path) : mode_(mode), path_(std::move(path)) {
    const auto on_error = [](png_structp own, png_const_charp message) {
      static_cast<PngSession*>(png_get_error_ptr(own))->message_ = message;
      png_longjmp(own, 1);
    };
    const auto create = mode == Mode::read ? png_create_read_struct : png_create_write_struct;
    png = create(PNG_LIBPNG_VER_STRING, this, on_error, [](png_structp, png_const_charp) {});
    if (png == nullptr) throw std::bad_alloc();
    info = png_create_info_struct(png);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
  }
  PngSession(const PngSession&) = delete;
  PngSession& operator=(const PngSession&) = delete;
  ~PngSession() {
    mode_ == Mode::read ? png_destroy_read_struct(&png, &info, nullptr) : png_destroy_write_struct(&png, &info);
  }

  /// `calls` must hold nothing that has a destructor.
  void run(FunctionRef<void()> calls) {
    if (setjmp(png_jmpbuf(png)) == 0) return calls();
    if (failure_) std::rethrow_exception(failure_);
    fail(ErrorKind::io, "cannot {} the PNG image '{}': {}", mode_ == Mode::read ? "read" : "write", path_, message_);
  }

  /// For libpng's callbacks, which an exception must not leave.
  static void transfer(png_structp png, FunctionRef<bool()> work) {
    bool worked = false;
    try {
      worked = work();
    } catch (...) {
      static_cast<PngSession*>(png_get_error_ptr(png))->failure_ = std::current_exception();
    }
    if (!worked) png_error(png, "it is truncated");
  }

  png_structp png;
  png_infop info;

 private:
  Mode mode_;
  std::string path_, message_;
  std::exception_ptr failure_;
};

/// Contiguous uint8 or uint16 on the host.
Array as_samples(const Array& image, const std::string& path) {
  const DType type = image.dtype();
  if (!is_integer(type) && type != bool_) {
    fail(ErrorKind::type,
         "cannot write '{}': a PNG holds uint8 or uint16, not {}; scale it and cast it, as in "
         "uint8(round(255 * x[i,j]))",
         path, to_string(type));
  }
  if (type == uint8 || type == uint16) return to_stored(image, {.dtype = type});
  const std::vector<std::int64_t> wide = image.astype(int64).to_vector<std::int64_t>();
  if (const auto [least, greatest] = std::ranges::minmax(wide); least < 0 || greatest > 255) {
    fail(ErrorKind::type, "cannot write '{}': {} is outside 0 to 255; clip the values, or cast them to uint16", path,
         least < 0 ? least : greatest);
  }
  Array samples = empty(image.shape(), uint8);
  std::ranges::transform(wide, samples.span<std::uint8_t>().begin(), [&](std::int64_t value) {
    return static_cast<std::uint8_t>(type == bool_ ? 255 * value : value);
  });
  return samples;
}

}  // namespace

Array read_png(InputFile& file, Device host) {
  PngSession session(PngSession::Mode::read, file.path());
  png_struct* const png = session.png;
  png_info* const info = session.info;
  png_set_read_fn(png, &file, [](png_structp own, png_bytep out, std::size_t bytes) {
    PngSession::transfer(own, [&] { return static_cast<InputFile*>(png_get_io_ptr(own))->read(out, bytes) == bytes; });
  });
  session.run([&] {
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(png, info);
  });
  const png_uint_32 width = png_get_image_width(png, info), height = png_get_image_height(png, info);
  if (width > widest_image)
    fail(ErrorKind::limit, "'{}' is {} pixels wide, but the limit is {}", file.path(), width, widest_image);
  int passes = 1;
  session.run([&] {
    png_set_expand(png);
    png_set_swap(png);
    passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
  });
  const std::size_t row_bytes = png_get_rowbytes(png, info);
  if (row_bytes * height > usable_memory()) {
    fail(ErrorKind::limit, "'{}' declares {} by {} pixels, which is {} bytes, but this process may use only {}",
         file.path(), width, height, row_bytes * height, usable_memory());
  }
  Shape shape{height, width};
  if (const int channels = png_get_channels(png, info); channels > 1) shape.push_back(channels);
  Array image = empty(shape, png_get_bit_depth(png, info) == 16 ? uint16 : uint8, host);
  session.run([&] {
    for (int pass = 0; pass < passes; ++pass) {
      for (std::size_t row = 0; row < height; ++row)
        png_read_row(png, static_cast<png_bytep>(image.data()) + row * row_bytes, nullptr);
    }
    png_read_end(png, nullptr);
  });
  return image;
}

void write_png(OutputFile& file, const std::string& path, const Array& image) {
  constexpr int colours[] = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA, PNG_COLOR_TYPE_RGB, PNG_COLOR_TYPE_RGBA};
  const Shape& shape = image.shape();
  const std::int64_t channels = shape.size() == 2 ? 1 : shape.size() == 3 ? shape[2] : 0;
  if (channels < 1 || channels > 4 || image.size() == 0 || shape[0] > PNG_UINT_31_MAX || shape[1] > widest_image) {
    fail(ErrorKind::shape,
         "cannot write '{}': an image has rows, columns and perhaps 1 to 4 channels, not the shape {}", path,
         to_string(shape));
  }
  const Array samples = as_samples(image, path);
  PngSession session(PngSession::Mode::write, path);
  png_struct* const png = session.png;
  const auto write = [](png_structp own, png_bytep data, std::size_t bytes) {
    PngSession::transfer(own, [&] {
      static_cast<OutputFile*>(png_get_io_ptr(own))->write({reinterpret_cast<const char*>(data), bytes});
      return true;
    });
  };
  png_set_write_fn(png, &file, write, [](png_structp) {});
  const std::size_t row_bytes = static_cast<std::size_t>(shape[1] * channels) * samples.item_size();
  session.run([&] {
    png_set_IHDR(png, session.info, static_cast<png_uint_32>(shape[1]), static_cast<png_uint_32>(shape[0]),
                 samples.dtype() == uint16 ? 16 : 8, colours[channels - 1], PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_write_info(png, session.info);
    png_set_swap(png);
    for (std::size_t row = 0; row < static_cast<std::size_t>(shape[0]); ++row)
      png_write_row(png, static_cast<png_const_bytep>(samples.data()) + row * row_bytes);
    png_write_end(png, nullptr);
  });
}

}  // namespace ricci::io
