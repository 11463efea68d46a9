#include <ricci/files.hpp>

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <complex>
#include <cstring>
#include <thread>

#include <ricci/create.hpp>

#include "support/devices.hpp"
#include "support/files.hpp"
#include "support/kill.hpp"

namespace {

using namespace std::string_literals;
using Shorts = std::vector<std::int16_t>;

std::string npy(const std::string& dict, const std::string& data, char version = 1) {
  std::string file = "\x93NUMPY"s + version + '\0';
  for (int k = 0; k != (version == 1 ? 2 : 4); ++k) file += static_cast<char>(dict.size() >> 8 * k);
  return file + dict + data;
}

std::string dict(const std::string& descr, const std::string& shape, const std::string& fortran = "False") {
  return "{'descr': " + descr + ", 'fortran_order': " + fortran + ", 'shape': " + shape + ", }\n";
}

ri::Array load_bytes(const std::string& bytes) { return ri::load(support::TemporaryFolder().write("a.npy", bytes)); }

const std::string one_to_six = "\1\0\2\0\3\0\4\0\5\0\6\0"s;

DEVICE_SUITE(NpyOnDevice);

TEST_P(NpyOnDevice, EveryTypeComesBack) {
  const support::TemporaryFolder folder;
  std::vector<std::uint8_t> bytes(96);
  for (std::size_t k = 0; k != bytes.size(); ++k) bytes[k] = k % 3 == 0;
  for (int code = 0; code != static_cast<int>(ri::DType::record); ++code) {
    const auto type = static_cast<ri::DType>(code);
    ri::save(folder / "a.npy", ri::view(bytes.data(), type, {2, 3}, {3, 1}).to(device()));
    const ri::Array back = ri::load(folder / "a.npy", device());
    EXPECT_EQ(back.dtype(), type);
    EXPECT_EQ(back.device(), device());
    EXPECT_EQ(back.shape(), (ri::Shape{2, 3}));
    EXPECT_EQ(std::memcmp(back.to(ri::cpu()).data(), bytes.data(), 6 * size_of(type)), 0) << type;
  }
}

TEST(Npy, WritesWhatNumPyWrites) {
  const support::TemporaryFolder folder;
  ri::save(folder / "a.npy", ri::array<std::int16_t>({3, 2}, {1, 4, 2, 5, 3, 6}).transpose());
  std::string header = "{'descr': '<i2', 'fortran_order': False, 'shape': (2, 3), }";
  header.resize(117, ' ');
  EXPECT_EQ(folder.read("a.npy"), npy(header + '\n', one_to_six));
}

TEST(Npy, ReadsEveryVersionOrderAndEndianness) {
  for (const char version : {'\1', '\2', '\3'}) {
    EXPECT_EQ(load_bytes(npy(dict("'<i2'", "(2, 3)", "True"), one_to_six, version)).to_vector<std::int16_t>(),
              (Shorts{1, 3, 5, 2, 4, 6}));
  }
  EXPECT_EQ(load_bytes(npy(dict("'>i2'", "()"), "\1\2")).item<int>(), 0x102);
  EXPECT_EQ(load_bytes(npy(dict("'>c8'", "()"), "\x3f\x80\0\0\xc0\0\0\0"s)).item<std::complex<float>>(),
            std::complex<float>(1, -2));
  EXPECT_EQ(load_bytes(npy(dict("'<f8'", "(0, 3)"), "")).shape(), (ri::Shape{0, 3}));
  EXPECT_EQ(*static_cast<char*>(load_bytes(npy(dict("'|b1'", "()"), "\xff")).data()), 1);
  EXPECT_EQ(load_bytes(npy("{u'shape':(2L,3L),\"fortran_order\":False,'descr':u'<i2'}", one_to_six)).shape(),
            (ri::Shape{2, 3}));
}

TEST(Npy, ReadsRecordsPaddedPackedAndNested) {
  const ri::Array padded =
      load_bytes(npy(dict("[('\xe9', '<i2'), ('', '|V2'), (('title', 'b'), '>i2')]", "(2,)"), one_to_six));
  EXPECT_EQ(padded.field_names(), (std::vector<std::string>{"é", "b"}));
  EXPECT_EQ(padded.field("b").to_vector<std::int16_t>(), (Shorts{0x300, 0x600}));

  const ri::Array packed =
      load_bytes(npy(dict("[('tag', '|u1'), ('in', [('μ', '>i2')], (2,))]", "(2,)"), "a\0\1\0\2b\0\3\0\4"s, 3));
  const ri::Array inner = packed.field("in").field("μ");
  EXPECT_EQ(inner.to_vector<std::int16_t>(), (Shorts{1, 2, 3, 4}));
  EXPECT_FALSE(inner.read_only());

  const support::TemporaryFolder folder;
  ri::save(folder / "a.npy", packed);
  EXPECT_EQ(ri::load(folder / "a.npy").field("in").field("μ").to_vector<std::int16_t>(), (Shorts{1, 2, 3, 4}));
}

TEST(Npy, MembersThatAreNotFieldsStayOutOfTheFile) {
  struct Account {
    std::int16_t secret, balance;
  };
  const std::vector<Account> accounts = {{-1, 7}};
  const support::TemporaryFolder folder;
  ri::save(folder / "a.npy", ri::view(accounts, ri::record<Account>(ri::field("it's", &Account::balance))));
  EXPECT_TRUE(folder.read("a.npy").ends_with("\n\0\0\7\0"s));
  EXPECT_EQ(ri::load(folder / "a.npy").field("it's").item<int>(), 7);
}

TEST(Npy, GoesThroughAPipe) {
  const support::TemporaryFolder folder;
  const std::string pipe = folder / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  std::thread writer([&] { ri::save(pipe, ri::full<int>({100'000}, 7)); });
  EXPECT_EQ(ri::load(pipe).to_vector<int>(), std::vector<int>(100'000, 7));
  writer.join();
  writer = std::thread([&] { folder.write("pipe", npy(dict("'<i2'", "(7,)"), one_to_six)); });
  EXPECT_ERROR(io, ri::load(pipe), "truncated", "14", "12");
  writer.join();
}

TEST(Npy, SaysWhatAnotherFileIs) {
  EXPECT_ERROR(io, load_bytes("PK\3\4"), "zip", ".npz");
  EXPECT_ERROR(io, load_bytes("a,b\r\n1,2\r\n"), "CSV", ".csv");
  EXPECT_ERROR(io, load_bytes("version https://git-lfs.github.com/spec/v1\n"), "Git LFS", "git lfs pull");
  EXPECT_ERROR(io, load_bytes(""), "empty");
  EXPECT_ERROR(io, load_bytes(npy(dict("'|O'", "(1,)"), "")), "objects", "astype");
  EXPECT_ERROR(io, load_bytes(npy(dict("[('a', '<U3')]", "(1,)"), "")), "strings", "<U3");
  EXPECT_ERROR(io, load_bytes(npy(dict("'<f16'", "(1,)"), "")), "<f16");
  EXPECT_ERROR(io, load_bytes(npy("", "", 4)), "version 4.0");
  EXPECT_ERROR(io, ri::load("no/such.npy"), "no/such.npy", "No such file");
  EXPECT_ERROR(io, ri::load("."), "directory");
}

TEST(Npy, EveryTruncationIsNamed) {
  const std::string whole = npy(dict("'<i2'", "(6,)"), one_to_six);
  for (std::size_t size = 0; size != whole.size(); ++size) {
    EXPECT_ERROR(io, load_bytes(whole.substr(0, size)), "truncated", "a.npy");
  }
  EXPECT_ERROR(io, load_bytes(npy(dict("'<f8'", "(1000000000000000,)"), "")), "truncated");
}

TEST(Npy, RejectsBadHeaders) {
  for (const std::string& bad :
       {dict("'<f8'", "(-1,)"), dict("'<f8'", "(4294967296, 4294967296)"), dict("'<f8'", "(99999999999999999999,)"),
        dict("'<f8'", "3"), dict("7", "()"), dict("'<f8'", "()", "1"), dict("[('a',)]", "()"), "{'descr': '<f8'}"s,
        std::string(50'000, '['), "{'a': 'b\\"s}) {
    EXPECT_ERROR(io, load_bytes(npy(bad, one_to_six)), "damaged");
  }
  EXPECT_ERROR(io, load_bytes(npy(dict("[('a', '<i2'), ('a', '<i2')]", "()"), one_to_six)), "two fields");
  EXPECT_ERROR(limit, load_bytes(npy(std::string(2'000'000, ' '), "", 2)), "2000000", "1048576");
}

TEST(Npy, AFailedWriteLeavesTheOldFile) {
  const support::TemporaryFolder folder;
  const std::string path = folder.write("a.npy", "old");
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit small{1000, limit.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  const auto result = support::throws(ri::ErrorKind::io, {"a.npy"}, [&] { ri::save(path, ri::zeros<int>({1000})); });
  setrlimit(RLIMIT_FSIZE, &limit);
  EXPECT_TRUE(result);
  EXPECT_EQ(folder.read("a.npy"), "old");
  EXPECT_EQ(folder.names().size(), 1U);
  EXPECT_ERROR(io, ri::save(folder / "missing/a.npy", ri::Array()), "make its folder");
}

TEST(Npy, AKillLeavesAWholeFile) {
  const support::TemporaryFolder folder;
  const std::vector<int> numbers(1'000'000, 7);
  ri::save(folder / "a.npy", ri::view(numbers));
  const pid_t child = fork();
  if (child == 0) {
    for (;;) ri::save(folder / "a.npy", ri::view(numbers));
  }
  EXPECT_TRUE(support::kill_while_writing(child, folder));
  EXPECT_TRUE(ri::load(folder / "a.npy").to_vector<int>() == numbers);
}

TEST(Npy, SavingKeepsLinksAndPermissions) {
  const support::TemporaryFolder folder;
  const std::string path = folder.write("a.npy", "old");
  chmod(path.c_str(), 0640);
  ASSERT_EQ(symlink("a.npy", (folder / "link").c_str()), 0);
  ri::save(folder / "link", ri::array<int>({}, {3}));
  EXPECT_EQ(ri::load(path).item<int>(), 3);
  struct stat status{};
  stat(path.c_str(), &status);
  EXPECT_EQ(status.st_mode & 0777, 0640U);
}

TEST(Npy, SavingThroughALinkToNothingMakesItsTarget) {
  const support::TemporaryFolder folder;
  ASSERT_EQ(symlink("a.npy", (folder / "link").c_str()), 0);
  ri::save(folder / "link", ri::array<int>({}, {3}));
  EXPECT_EQ(ri::load(folder / "a.npy").item<int>(), 3);
}

TEST(Npy, AnOpenDescriptorIsWrittenToAndNotReplaced) {
  const support::TemporaryFolder folder;
  const ri::Array array = ri::array<int>({}, {3});
  ri::save(folder / "a.npy", array);
  for (const std::string descriptors : {"/dev/fd/", "/proc/self/fd/"}) {
    const int log = open((folder / "log").c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
    ASSERT_EQ(write(log, "before", 6), 6);
    ri::save(descriptors + std::to_string(log), array);
    ASSERT_EQ(write(log, "after", 5), 5);
    close(log);
    EXPECT_EQ(folder.read("log"), "before" + folder.read("a.npy") + "after");
  }
}

TEST(Npy, AnUnknownEndingIsRefused) {
  const support::TemporaryFolder folder;
  for (const char* name : {"y.dat", "y.JSON", "y.npy.gz", "y.h5"}) {
    EXPECT_ERROR(io, ri::save(folder.write(name, "old"), ri::Array()), name, "end the name in .npy");
    EXPECT_EQ(folder.read(name), "old");
  }
  for (const char* name : {"y", "y.NPY", "csv"}) {
    ri::save(folder / name, ri::array<int>({}, {3}));
    EXPECT_EQ(ri::load(folder / name).item<int>(), 3);
  }
}

TEST_P(NpyOnDevice, LabelsComeBack) {
  const support::TemporaryFolder folder;
  const ri::Array plain = ri::array<int>({1, 2, 1}, {5, 6}, device());
  const ri::Array records = ri::from_fields({{"a", plain}, {"b", ri::zeros<float>({1, 2, 1, 3}, device())}});
  const std::vector<std::string> names{"it's\n#", "", "θ"};
  for (const ri::Array& array : {plain.with_origin({INT64_MIN, 0, 7}), plain.with_axes(names), plain,
                                 records.with_origin({-1, 2, 0}).with_axes(names)}) {
    ri::save(folder / "a.npy", array);
    const ri::Array back = ri::load(folder / "a.npy", device());
    EXPECT_EQ(back.origin(), array.origin());
    EXPECT_EQ(back.axes(), array.axes());
    EXPECT_EQ((back.dtype() == ri::int32 ? back : back.field("a")).to_vector<int>(), (std::vector{5, 6}));
  }
}

TEST(Npy, OnlyItsOwnCommentIsReadAsLabels) {
  const auto commented = [](const std::string& comment) {
    return load_bytes(npy(dict("'<i2'", "(2, 3)") + comment, one_to_six));
  };
  EXPECT_EQ(commented("# {'origin': (1, 1)}").origin(), (ri::Shape{0, 0}));
  EXPECT_EQ(commented("# ricci: {'origin': (1, -1), 'later': 2}").origin(), (ri::Shape{1, -1}));
  EXPECT_ERROR(io, commented("# ricci: {'origin': (1,)}"), "damaged", "origin");
  EXPECT_ERROR(io, commented("# ricci: {'axes': ('a', 'a')}"), "two axes");
  EXPECT_ERROR(io, commented("# ricci: {"), "damaged", "labels");
}

TEST(Npy, FieldsMayBeArraysOfArrays) {
  for (const char* descr :
       {"[('a', ('<i2', (2,)), (3,))]", "[('a', (('<i2', 2), (3,)))]", "[('a', ('<i2', {'unit': 'm'}), (3, 2))]"}) {
    const ri::Array field = load_bytes(npy(dict(descr, "(1,)"), one_to_six)).field("a");
    EXPECT_EQ(field.shape(), (ri::Shape{1, 3, 2}));
    EXPECT_EQ(field.to_vector<std::int16_t>(), (Shorts{1, 2, 3, 4, 5, 6}));
  }
}

// These bytes are as the first release wrote them. Such files must always open.
TEST(Npy, FilesOfTheFirstReleaseOpenAndAreWrittenAlike) {
  const support::TemporaryFolder folder;
  const auto padded = [](std::string header, const std::string& data) {
    header.resize(117, ' ');
    return npy(header + '\n', data);
  };
  const std::string halves = padded("{'descr': '<V2', 'fortran_order': False, 'shape': (2,), }", "\x80\x3f\x20\xc0");
  const std::string records =
      padded("{'descr': [('a', '|u1'), ('', '|V1'), ('b', '<i2', (2,))], 'fortran_order': False, 'shape': (1,), }",
             "\7\0\1\0\2\0"s);
  EXPECT_EQ(load_bytes(halves).dtype(), ri::bfloat16);
  EXPECT_EQ(load_bytes(halves).astype(ri::float32).to_vector<float>(), (std::vector<float>{1, -2.5}));
  EXPECT_EQ(load_bytes(records).field("b").to_vector<std::int16_t>(), (Shorts{1, 2}));
  for (const std::string& bytes : {halves, records}) {
    ri::save(folder / "a.npy", load_bytes(bytes));
    EXPECT_EQ(folder.read("a.npy"), bytes);
  }
}

}  // namespace
