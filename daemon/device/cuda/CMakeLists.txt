dyn_library(dyn_cuda_loader SOURCES loader.cpp LINKS dyn_base ${CMAKE_DL_LIBS})
target_compile_definitions(dyn_cuda_loader PRIVATE DYN_VERSION="${PROJECT_VERSION}")
