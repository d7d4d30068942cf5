cmake_minimum_required(VERSION 3.22)
project(tutti VERSION 0.1.0 DESCRIPTION "Collective communication for distributed training" LANGUAGES C CXX)

option(TUTTI_BUILD_PROGRAM "Build the tutti program" ${PROJECT_IS_TOP_LEVEL})
option(TUTTI_BUILD_NCCL "Build libtutti_nccl.so, which NCCL programs can link" ${PROJECT_IS_TOP_LEVEL})
option(TUTTI_BUILD_TESTS "Build the tests and benchmarks" OFF)
option(TUTTI_CUDA "Support GPUs if nvcc is found" ON)
option(TUTTI_FABRIC "Support RDMA if libfabric's headers are installed" ON)
option(TUTTI_FETCH "Download a pinned release of a dependency that is not installed" ON)
option(TUTTI_HWLOC "Find NUMA nodes and caches with hwloc, if it is installed" ON)
option(TUTTI_UNITY "Compile the path of a call as one unit, which makes small calls quicker" ON)
option(TUTTI_WERROR "Treat warnings as errors" OFF)
option(TUTTI_PRECOMPILE_HEADERS "Build faster from cold, at some cost to compiler caches and editors" OFF)
set(TUTTI_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where libraries are installed, under the prefix")
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/compiler.cmake)

# The whole library with its insides showing, for the program and the tests.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp)
if(TUTTI_FABRIC AND FABRIC_INCLUDE_DIR)
  list(FILTER core_sources EXCLUDE REGEX "/transport/fabric/absent.cpp$")
else()
  list(FILTER core_sources EXCLUDE REGEX "/transport/fabric/[a-z_]+.cpp$")
  list(APPEND core_sources src/transport/fabric/absent.cpp src/transport/fabric/fabric_factory.cpp)
endif()
file(GLOB c_sources CONFIGURE_DEPENDS bindings/c/*.cpp)
add_library(tutti_core STATIC ${core_sources} ${c_sources})
target_include_directories(tutti_core PUBLIC include src)
target_compile_definitions(tutti_core PRIVATE TUTTI_VERSION="${PROJECT_VERSION}")
target_compile_options(tutti_core PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition;-ffunction-sections>")
target_link_options(tutti_core INTERFACE LINKER:--gc-sections)
target_link_libraries(tutti_core PUBLIC tutti_fmt nlohmann_json::nlohmann_json OpenSSL::SSL Threads::Threads)
target_link_libraries(tutti_core PRIVATE tutti::hwy_headers tutti_hwloc ${CMAKE_DL_LIBS})
if(TUTTI_FABRIC AND FABRIC_INCLUDE_DIR)
  target_include_directories(tutti_core SYSTEM PUBLIC ${FABRIC_INCLUDE_DIR})
  target_compile_definitions(tutti_core INTERFACE TUTTI_HAVE_FABRIC)
endif()
tutti_precompile(tutti_core)
# Unoptimised SIMD wrappers are a hundred times slower. The kernels read any bytes as any type, at any address.
set_source_files_properties(src/reduce/kernels.cpp src/reduce/codec_kernels.cpp PROPERTIES
  COMPILE_OPTIONS "-O2;-g0;-ffp-contract=off;-fno-strict-aliasing;-fno-sanitize=undefined"
  SKIP_PRECOMPILE_HEADERS ON)
# The files that a call passes through compile as one, so that it inlines across them.
if(TUTTI_UNITY)
  set_target_properties(tutti_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  set_source_files_properties(src/communicator/communicator.cpp src/communicator/arguments.cpp src/engine/engine.cpp
    src/engine/driver.cpp src/engine/collective_queue.cpp src/engine/message_queues.cpp src/engine/peer_queue.cpp
    src/engine/matcher.cpp src/engine/completer.cpp src/engine/executor.cpp PROPERTIES UNITY_GROUP call)
endif()

# libtutti.so: the same objects, with only the API showing. It is never unloaded, because its threads may still run.
add_library(tutti SHARED $<FILTER:$<TARGET_OBJECTS:tutti_core>,INCLUDE,\\.o$>)
add_library(tutti::tutti ALIAS tutti)
target_include_directories(tutti INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(tutti INTERFACE cxx_std_20)
target_link_libraries(tutti PRIVATE tutti_core)
target_link_options(tutti PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map,-Bsymbolic-functions,-z,nodelete)
set_target_properties(tutti PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0 LINKER_LANGUAGE CXX
  LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map)
include(cmake/install.cmake)

# What is installed beside libtutti.so, and loaded only by the programs that use it.
add_custom_target(tutti_extras)
include(cmake/cuda.cmake)

if(TUTTI_BUILD_PROGRAM)
  add_subdirectory(cli)
endif()

if(TUTTI_BUILD_NCCL)
  add_subdirectory(bindings/nccl)
endif()

if(TUTTI_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_executable(fold_bench bench/fold_bench.cpp)
  target_link_libraries(fold_bench PRIVATE tutti_core)
endif()

if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(bindings/jax)
  add_subdirectory(bindings/python)
endif()

if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  foreach(benchmark time_cluster time_pending)
    add_executable(${benchmark} bench/${benchmark}.cpp)
    if(NOT TUTTI_BUILD_TESTS)
      set_target_properties(${benchmark} PROPERTIES EXCLUDE_FROM_ALL ON)
    endif()
    target_link_libraries(${benchmark} PRIVATE tutti)
  endforeach()
endif()
