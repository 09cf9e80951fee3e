# Where the system has no compiler, builds with the clang in PyPI's ziglang, which brings its own headers, linker and
# C++ library. To cross-compile, give ZIG (the program), ZIG_TARGET, CMAKE_SYSTEM_NAME and CMAKE_SYSTEM_PROCESSOR.
if(SKBUILD AND NOT DEFINED ZIG)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -X utf8 ${CMAKE_CURRENT_LIST_DIR}/toolchain.py
    OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE ENCODING UTF-8 COMMAND_ERROR_IS_FATAL ANY)
  set(ZIG "${found}" CACHE FILEPATH "zig, or nothing for the system's compiler")
endif()
if(NOT ZIG)
  return()
endif()

# By default zig would use all that this processor has, in the portable library too. It compiles its C++ library anew
# for each choice of the other flags, so CMake's own trials get them as well.
set(CMAKE_CXX_COMPILER ${ZIG} c++ -mcpu=baseline -O3 -g0 -fPIC)
if(ZIG_TARGET)
  list(APPEND CMAKE_CXX_COMPILER -target ${ZIG_TARGET})
endif()
set(CMAKE_RC_COMPILER ${ZIG})  # CMake wants one on Windows, though nothing uses it
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)  # zig's linker does not write dependency files
set(arm_dot_products -mcpu=baseline+v8_2a+dotprod)
