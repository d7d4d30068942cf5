# Suites whose code starts no thread, and so have nothing to show ThreadSanitizer.
set(unthreaded_suites algorithms base cost reduce schedule simulator topology verify)
add_custom_target(all_suites)
add_custom_target(threaded_suites)

# Test code takes far longer to optimise than to run. The library under test stays optimised.
add_library(test_support INTERFACE)
target_include_directories(test_support INTERFACE .)
target_compile_options(test_support INTERFACE $<$<CONFIG:Release>:-O0>)
target_link_libraries(test_support INTERFACE tutti_core GTest::gmock_main rapidcheck)

# An empty suite, whose precompiled header serves all the others.
if(TUTTI_PRECOMPILE_HEADERS)
  file(CONFIGURE OUTPUT test_headers.cpp CONTENT "")
  add_executable(test_headers ${CMAKE_CURRENT_BINARY_DIR}/test_headers.cpp)
  target_link_libraries(test_headers PRIVATE test_support)
  tutti_precompile(test_headers random gmock/gmock.h gtest/gtest.h)
endif()

# Each folder of *_test.cpp files is one program, named as in engine_test. Its other sources are linked in too.
file(GLOB_RECURSE test_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
list(TRANSFORM test_files REPLACE "/.*" "" OUTPUT_VARIABLE suites)
list(REMOVE_DUPLICATES suites)

foreach(suite IN LISTS suites)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${suite}/*.cpp)
  add_executable(${suite}_test ${sources})
  target_link_libraries(${suite}_test PRIVATE test_support)
  if(TUTTI_PRECOMPILE_HEADERS)
    target_precompile_headers(${suite}_test REUSE_FROM test_headers)
  endif()

  add_test(NAME ${suite} COMMAND ${suite}_test --gtest_brief=1)
  set_property(TEST ${suite} PROPERTY LABELS all)
  add_dependencies(all_suites ${suite}_test)
  if(NOT suite IN_LIST unthreaded_suites)
    set_property(TEST ${suite} APPEND PROPERTY LABELS threaded)
    add_dependencies(threaded_suites ${suite}_test)
  endif()
endforeach()

# The property tests choose their own transports, and 4 GiB through libfabric takes too long.
if(TUTTI_FABRIC AND FABRIC_INCLUDE_DIR)
  add_test(NAME communicator_fabric COMMAND communicator_test --gtest_brief=1 --gtest_filter=-*Property*:*CountsPast*)
  set_property(TEST communicator_fabric PROPERTY ENVIRONMENT TUTTI_TRANSPORT=fabric)
endif()

target_link_libraries(cli_test PRIVATE tutti_commands)
target_compile_definitions(base_test PRIVATE TUTTI_DOCS="${PROJECT_SOURCE_DIR}/docs")

add_executable(launch_probe launchers/probe.cpp)
target_link_libraries(launch_probe PRIVATE tutti_core)

add_executable(rdma_buffers EXCLUDE_FROM_ALL rdma/rdma_buffers.cpp)
target_link_libraries(rdma_buffers PRIVATE tutti_core)

add_subdirectory(gpu)
add_subdirectory(scenario)
if(TUTTI_SANITIZE MATCHES address AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  add_subdirectory(fuzz)
endif()
