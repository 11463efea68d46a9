#include <ricci/create.hpp>
#include <ricci/files.hpp>

#include "cli/shell.hpp"

namespace {

using namespace nlohmann::literals;

bool holds(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

DEVICE_SUITE(Eval);

TEST_P(Eval, ReadsAndWritesFiles) {
  const Shell shell;
  ri::save(shell.folder / "a.npy", ri::array<float>({2, 2}, {1, 2, 3, 4}));
  const auto outcome =
      shell.ricci("eval 'C[i,j] := A[i,k] * B[k,j]' A=a.npy B=a.npy -o a.npy --time --device " + to_string(device()));
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.out, "");
  EXPECT_TRUE(holds(outcome.err, "compile:") && holds(outcome.err, "run:") && holds(outcome.err, "GB/s"));
  EXPECT_EQ(ri::load(shell.folder / "a.npy").to_vector<float>(), (std::vector<float>{7, 10, 15, 22}));
}

TEST_P(Eval, UpdatesOnceAndLeavesTheInputFile) {
  const Shell shell;
  ri::save(shell.folder / "y.npy", ri::array<double>({2}, {1, 2}));
  const auto result = shell.json("eval 'y[i] += c' y=y.npy c=2 --time --device " + to_string(device()));
  EXPECT_EQ(result["y"]["data"], "[3, 4]"_json);
  EXPECT_EQ(ri::load(shell.folder / "y.npy").to_vector<double>(), (std::vector<double>{1, 2}));
}

TEST(Cli, GradKeysItsResultsByArgument) {
  const Shell shell;
  const auto plain = shell.json("grad 's := c * x[i]^2' x=[1.0,3.0] c=2.0 --wrt x,c");
  EXPECT_EQ(plain["x"]["data"], "[4, 12]"_json);
  EXPECT_EQ(plain["c"]["data"], "[10]"_json);
  EXPECT_EQ(shell.json("grad 'y[i] := x[i]^2' x=[1.0,3.0] --wrt x --cotangent [5,-1]")["x"]["data"], "[10, -6]"_json);
  EXPECT_TRUE(holds(shell.ricci("explain 's := x[i]^2' x=[1.0] --wrt x").out, "with respect to x"));
  EXPECT_TRUE(holds(shell.ricci("grad 's := c * x[i]' x=[1.0] c=2 --wrt c").err, "type error"));
  EXPECT_EQ(shell.ricci("grad 's := x[i]' x=[1.0]").status, 2);
}

TEST(Cli, JsonHoldsOriginsAxesAndExactFloats) {
  const Shell shell;
  EXPECT_EQ(shell.json("eval 'y[pos=i] := x[t=i+j] * K[j]' --axes x=t --origin K=-1 x=[1,2,4] K=[-1,1]"),
            R"({"y": {"dtype": "int64", "shape": [2], "origin": [1], "axes": ["pos"], "data": [1, 2]}})"_json);
  const auto data = shell.json("eval 'y[i] := x[i]' 'x=[.1, nan, inf, -inf]:float32'")["y"]["data"];
  EXPECT_EQ(data, nlohmann::json({double{0.1F}, "nan", "inf", "-inf"}));
  EXPECT_EQ(shell.json("eval 'z := c * x[i]' c=1e-1+2im x=[1]")["z"]["data"], "[[0.1, 2]]"_json);
}

TEST(Cli, AScalarsSpellingGivesItsType) {
  const Shell shell;
  EXPECT_EQ(shell.json("eval 's := c' c=2")["s"]["dtype"], "int64");
  EXPECT_EQ(shell.json("eval 's := c' c=2.0")["s"]["dtype"], "float64");
  EXPECT_EQ(shell.json("eval 's := c' c=true")["s"]["data"], "[true]"_json);
  EXPECT_EQ(shell.ricci("eval 's := c' c=-9007199254740993").out, "-9007199254740993\n");
}

TEST(Cli, AListsNumbersMustFitItsType) {
  const Shell shell;
  for (const std::string list :
       {"[128]:int8", "[-1]:uint64", "[1.5]:int32", "[nan]:int64", "[2]:bool", "[1im]:float32"}) {
    EXPECT_TRUE(shell.fails(1, "eval 's := x[i]' x=" + list, {"ricci: type error: ", list}));
  }
  EXPECT_EQ(shell.ricci("eval 'y[i] := x[i]' x=[-128,127.0]:int8").out, "[-128, 127]\n");
  EXPECT_EQ(shell.ricci("eval 'y[i] := x[i]' x=[9223372036854775807]:int64").out, "[9223372036854775807]\n");
}

TEST(Cli, GeneratorsAreSeededByPositionUnlessTold) {
  const Shell shell;
  const std::string same = "eval '(&) s := x[i,j] == y[i,j]' ";
  EXPECT_EQ(shell.ricci(same + "x=rand:3x4:float32 y=rand:3x4:float32").out, "false\n");
  EXPECT_EQ(shell.ricci(same + "x=rand:3x4:float32 y=rand:3x4:float32:0").out, "true\n");
  EXPECT_EQ(shell.ricci("eval 'y[i] := x[i] + z[i]' x=ones:5000:int8 z=zeros:5000:int8").out,
            "[1, 1, 1, ..., 1, 1, 1]\n");
}

TEST(Cli, SeveralResultsGoToAFolder) {
  const Shell shell;
  shell.folder.write("stats.ricci", "\xef\xbb\xbf# two passes\r\nm := max[i](x[i])\r\nz := x[i] - m\r\n");
  const std::string command = "eval -f stats.ricci x=[1,5] --outputs m,z";
  EXPECT_EQ(shell.ricci(command).out, "m: int64 []\n5\nz: int64 []\n-4\n");
  EXPECT_EQ(shell.ricci(command + " -o out").status, 0);
  EXPECT_EQ(ri::load(shell.folder / "out/z.npy").item<int>(), -4);
  EXPECT_EQ(shell.ricci("eval -f - x=[1,5]", "cat stats.ricci |").out, "-4\n");
  EXPECT_EQ(shell.ricci("eval 's := 2m' m=/dev/stdin", "cat out/m.npy |").out, "10\n");
}

TEST(Cli, AnErrorExitsWithOneAndLeavesTheOutput) {
  const Shell shell;
  shell.folder.write("c.npy", "old");
  EXPECT_TRUE(shell.fails(1, "eval 's := x[i] * y[i]' x=[1,2] y=[1,2,3] -o c.npy", {"ricci: shape error: ", "0:3"}));
  EXPECT_EQ(shell.folder.read("c.npy"), "old");
  EXPECT_TRUE(shell.fails(1, "eval 's := x[i]' x=c.npy", {"ricci: io error: ", "c.npy"}));
  EXPECT_TRUE(shell.fails(1, "eval -f none.ricci", {"ricci: io error: ", "none.ricci"}));
  EXPECT_TRUE(shell.fails(1, "eval -f .", {"ricci: io error: "}));
  EXPECT_TRUE(shell.fails(1, "eval 's := x[i' x=none.npy", {"ricci: syntax error: "}));
  EXPECT_TRUE(shell.fails(1, "eval 's := x[i]' 'x=[1 2]'", {"ricci: syntax error: "}));
  for (const std::string list : {"[[1,2],[3]]", "[1,[2]]", "[[1],2]", "[[],1]"}) {
    EXPECT_TRUE(shell.fails(1, "eval 's := x[i,j]' x=" + list, {"ricci: shape error: ", "differ"}));
  }
  EXPECT_TRUE(shell.fails(1, "eval 's := x[i]' x=[1] --origin x=1,2", {"ricci: shape error: argument x"}));
  EXPECT_TRUE(shell.fails(1, "eval 's := c' c=99999999999999999999", {"ricci: type error: "}));
  EXPECT_TRUE(shell.fails(1, "eval 's := x[i]' x=[1] >/dev/full", {"ricci: io error: "}));
  EXPECT_TRUE(
      shell.fails(1, "eval 's := x[i]' x=[1] --device cuda", {"ricci: device error: "}, "CUDA_VISIBLE_DEVICES="));
}

TEST(Cli, WrongUsageExitsWithTwo) {
  const Shell shell;
  for (const char* arguments :
       {"", "run", "eval", "eval 's := c' c", "eval 's := c' c=1 c=2", "eval 's := c' c=1 --fast",
        "eval 's := c' c=1 --device tpu", "eval 's := c' c=1 --origin d=1", "eval 's := c' c=1 --origin c=1",
        "eval 's := x[i]' x=rand:3by4", "eval 's := x[i]' x=rand:3:real", "cache", "cache purge"}) {
    EXPECT_TRUE(shell.fails(2, arguments, {"--help"})) << arguments;
  }
  EXPECT_TRUE(holds(shell.ricci("eval --help").out, "--origin"));
}

TEST(Cli, ExplainsForCudaWithNoGpu) {
  const auto outcome =
      Shell().ricci("explain 's[i] := x[i,j]' x=rand:64x64 --device cuda --code", "CUDA_VISIBLE_DEVICES=");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_TRUE(holds(outcome.out, "__global__"));
}

TEST(Cli, DoctorNamesEachBackEnd) {
  const auto outcome = Shell().ricci("doctor");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_TRUE(holds(outcome.out, "cpu") && holds(outcome.out, "cuda")) << outcome.out;
}

TEST(Cli, ASecondProcessFindsTheKernelOnDisk) {
  const Shell shell;
  const std::string cache = "RICCI_CACHE_DIR=kernels", eval = "eval 's := x[i]' x=[1,2] --device cpu --time";
  EXPECT_TRUE(holds(shell.ricci(eval, cache).err, "0 from disk"));
  EXPECT_TRUE(holds(shell.ricci(eval, cache).err, "(0 kernels compiled"));
  EXPECT_FALSE(holds(shell.ricci("cache info", cache).out, "kernels: 0"));
  EXPECT_TRUE(holds(shell.ricci("cache clear", cache).out, "kernels: 0"));
}

TEST(Cli, LabelsPassFromOneCommandToTheNext) {
  const Shell shell;
  const auto outcome = shell.ricci("eval 'k[tap=i] := i (i in -1:2)' -o k.npy");
  EXPECT_EQ(outcome.err, "");
  EXPECT_EQ(shell.json("eval 's := k[tap=-1]' k=k.npy")["s"]["data"], "[-1]"_json);
  EXPECT_TRUE(shell.fails(1, "eval 's := 1' -o s.h5", {"s.h5", ".npy"}));
}

}  // namespace
