cmake_minimum_required(VERSION 3.19)
project(subpool_dgl LANGUAGES CXX)

option(SUBPOOL_BUNDLE_DGL "Download DGL and install it with the package" ON)
option(SUBPOOL_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP REQUIRED)

file(GLOB SOURCES CONFIGURE_DEPENDS csrc/*.cpp)

# One module per instruction set, so that no inline function is shared between two of them.
# subpool_dgl/ops/cpu/extension.py imports the best one that the processor has.
function(add_kernels isa)
  set(name _kernels_${isa})
  pybind11_add_module(${name} NO_EXTRAS ${SOURCES})
  target_compile_definitions(${name} PRIVATE MODULE_NAME=${name})
  target_compile_options(${name} PRIVATE -Wall -Wextra -Wno-psabi -fno-math-errno
                                         -fno-trapping-math -ffp-contract=fast ${ARGN})
  target_link_libraries(${name} PRIVATE OpenMP::OpenMP_CXX)
  if(SUBPOOL_SANITIZE)
    set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
    target_compile_options(${name} PRIVATE ${sanitizers} -O1 -g1)
    target_link_options(${name} PRIVATE ${sanitizers})
  endif()
  install(TARGETS ${name} DESTINATION subpool_dgl COMPONENT ${isa})
endfunction()

add_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(AVX2 -mavx2 -mfma -mbmi -mbmi2 -mpopcnt)
  add_kernels(avx2 ${AVX2})
  add_kernels(avx512 ${AVX2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vbmi2
              -mavx512vpopcntdq -mprfchw -mprefer-vector-width=512)
endif()

if(SUBPOOL_BUNDLE_DGL)
  include(cmake/bundle_dgl.cmake)
endif()
