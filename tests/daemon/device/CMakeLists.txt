dyn_test(device_test
  SOURCES comparison.cpp devices.cpp random_model.cpp reference.cpp step.cpp tensor.cpp
          draw_test.cpp operations_test.cpp steadiness_test.cpp steps_test.cpp
  LINKS dyn_cpu dyn_cuda_loader)
target_compile_definitions(device_test PRIVATE DYN_CUDA_MODULE="${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libdyn_cuda.so")
set_source_files_properties(reference.cpp PROPERTIES COMPILE_OPTIONS -O3)
