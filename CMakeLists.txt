cmake_minimum_required(VERSION 3.18)
project(segtool LANGUAGES CXX)

option(SEGTOOL_WERROR "Treat warnings as errors" OFF)
option(SEGTOOL_ASAN "Build with AddressSanitizer" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "segtool needs GCC 12 or newer: install it and set CXX=g++-12")
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(OpenMP REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS segtool/ops/cpu/csrc/*.cpp)

# One module per instruction set, so that the linker can never mix their inline functions.
function(add_kernels isa)
  set(name _kernels_${isa})
  nanobind_add_module(${name} NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${sources})
  target_compile_definitions(${name} PRIVATE SEGTOOL_MODULE=${name})
  # SLP would pack pairs of scalar bounds into vectors, which costs more than it saves.
  target_compile_options(${name} PRIVATE -O3 -fno-tree-slp-vectorize -fno-math-errno)
  target_compile_options(${name} PRIVATE -Wall -Wextra ${ARGN})
  target_link_libraries(${name} PRIVATE OpenMP::OpenMP_CXX)
  if(SEGTOOL_WERROR)
    target_compile_options(${name} PRIVATE -Werror)
  endif()
  if(SEGTOOL_ASAN)
    target_compile_options(${name} PRIVATE -O1 -g1 -fsanitize=address)
    target_link_options(${name} PRIVATE -fsanitize=address)
  endif()
  install(TARGETS ${name} LIBRARY DESTINATION segtool/ops/cpu)
endfunction()

add_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c -mbmi -mbmi2 -mpopcnt)
  add_kernels(avx2 ${avx2})
  add_kernels(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
endif()
