# The CPU kernels: one whole library for each instruction set, of which fireside.kernels.cpu loads the best.
# Nothing is shared between them, so the linker can never give an older processor a newer one's code.
cmake_minimum_required(VERSION 3.19)
set(arm_dot_products -march=armv8.2-a+dotprod)
include(scripts/zig.cmake)
project(fireside LANGUAGES CXX)
if(ZIG AND APPLE)
  set(CMAKE_SHARED_MODULE_CREATE_CXX_FLAGS -dynamiclib)  # zig does not know -bundle
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
find_package(Threads REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS csrc/cpu/*.cpp)

function(add_kernels name)
  string(TOUPPER ${name} macro)
  add_library(${name} MODULE ${sources})
  set_target_properties(${name} PROPERTIES PREFIX "libfireside_")
  target_compile_definitions(${name} PRIVATE FIRESIDE_${macro})
  # The compiler must not fuse multiplications by itself, or a row's result would depend on its tile's height.
  target_compile_options(${name} PRIVATE ${ARGN} -ffp-contract=off -fno-math-errno -Wall -Wextra)
  target_link_libraries(${name} PRIVATE Threads::Threads)
  install(TARGETS ${name} LIBRARY DESTINATION fireside/kernels/cpu COMPONENT ${name})
endfunction()

add_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  add_kernels(avx2 -mavx2 -mfma -mf16c)
  add_kernels(avxvnni -mavx2 -mfma -mf16c -mavxvnni)
  add_kernels(avx512 -mavx2 -mfma -mf16c -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  add_kernels(neon ${arm_dot_products})
endif()

include(scripts/page.cmake)
