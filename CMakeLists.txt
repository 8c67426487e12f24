cmake_minimum_required(VERSION 3.18)
project(segtool LANGUAGES CXX)

option(SEGTOOL_WERROR "Treat warnings as errors" OFF)
option(SEGTOOL_ASAN "Build with AddressSanitizer" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "segtool needs GCC 12 or newer: install it and set CXX=g++-12")
elseif(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "segtool needs Clang 16 or newer: install it and set CXX=clang++-16")
elseif(WIN32)
  message(FATAL_ERROR "segtool's kernels do not build on Windows: install it under WSL")
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

set(csrc ${CMAKE_SOURCE_DIR}/segtool/ops/cpu/csrc)
file(GLOB sources CONFIGURE_DEPENDS ${csrc}/*.cpp)
# Python's header must come first.
set_source_files_properties(${csrc}/module.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
# The pooling kernels unroll by hand, so -O3 adds only to their compile. GCC 12 crashes if they are
# at -O2 and the precompiled header is at the sanitizer's -O1.
if(NOT SEGTOOL_ASAN)
  foreach(name avg_pool max_pool max_unpool upsample module)
    set_source_files_properties(${csrc}/${name}.cpp PROPERTIES COMPILE_OPTIONS -O2)
  endforeach()
endif()

# One module per instruction set, so that the linker can never mix their inline functions.
function(add_kernels isa)
  set(name _kernels_${isa})
  nanobind_add_module(${name} NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${sources})
  target_compile_definitions(${name} PRIVATE SEGTOOL_MODULE=${name})
  target_precompile_headers(${name} PRIVATE ${csrc}/threads.h <stdexcept>)
  # SLP would pack pairs of scalar bounds into vectors, which costs more than it saves.
  target_compile_options(${name} PRIVATE -fno-tree-slp-vectorize -fno-math-errno)
  # Otherwise a change anywhere can move an inner loop across a line, which costs it a tenth.
  target_compile_options(${name} PRIVATE -falign-loops=64)
  target_compile_options(${name} PRIVATE -ffp-contract=fast -Wall -Wextra -Wno-psabi ${ARGN})
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})
  if(SEGTOOL_WERROR)
    target_compile_options(${name} PRIVATE -Werror)
  endif()
  if(SEGTOOL_ASAN)
    target_compile_options(${name} PRIVATE -O1 -g1 -fsanitize=address)
    target_link_options(${name} PRIVATE -fsanitize=address)
  endif()
  install(TARGETS ${name} LIBRARY DESTINATION segtool/ops/cpu)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -O3 -mavx2 -mfma -mf16c -mbmi -mbmi2 -mpopcnt)
  add_kernels(avx2 ${avx2})
  add_kernels(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  add_kernels(baseline -O2)
else()
  add_kernels(baseline -O3)
endif()
target_compile_options(nanobind-static PRIVATE -O1)
set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
