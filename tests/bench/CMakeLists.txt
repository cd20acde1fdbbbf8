
find_package(benchmark REQUIRED)
add_executable(text_bench text_bench.cpp)
target_link_libraries(text_bench PRIVATE dyn_text benchmark::benchmark)
set_target_properties(text_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_executable(transport_bench transport.c)
target_link_libraries(transport_bench PRIVATE dyn)
set_target_properties(transport_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_executable(cpu_limits cpu_limits.cpp)
target_link_libraries(cpu_limits PRIVATE dyn_cpu)
set_target_properties(cpu_limits PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_executable(engine_bench engine_bench.cpp)
target_link_libraries(engine_bench PRIVATE dyn_engine benchmark::benchmark)
set_target_properties(engine_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
