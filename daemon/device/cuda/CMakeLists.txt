dyn_library(dyn_cuda_loader SOURCES loader.cpp LINKS dyn_base ${CMAKE_DL_LIBS})
target_compile_definitions(dyn_cuda_loader PRIVATE DYN_VERSION="${PROJECT_VERSION}")

if(NOT DYN_CUDA)
  return()
endif()

set(oldest_cuda 12.4)
find_package(CUDAToolkit QUIET)
if(NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(STATUS "Building for the CPU only: there is no nvcc")
  return()
elseif(CUDAToolkit_VERSION VERSION_LESS oldest_cuda)
  message(WARNING "Building for the CPU only: nvcc is ${CUDAToolkit_VERSION}, and dyn needs ${oldest_cuda} or newer")
  return()
elseif(NOT TARGET CUDA::cublasLt)
  message(WARNING "Building for the CPU only: the toolkit of ${CUDAToolkit_NVCC_EXECUTABLE} lacks cuBLASLt")
  return()
endif()

include(CheckLanguage)
set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  unset(CMAKE_CUDA_COMPILER CACHE)  # so that it is tried again
  message(WARNING "Building for the CPU only: ${CUDAToolkit_NVCC_EXECUTABLE} does not work with this C++ compiler")
  return()
endif()

include(flashinfer.cmake)
if(NOT TARGET flashinfer)
  return()
endif()

set(CMAKE_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "Machine code for sm_80 and sm_90, and PTX for newer cards")
enable_language(CUDA)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)  # CMake knows it since 3.25.2, and Debian 12 has 3.25.1

add_library(dyn_cuda MODULE
  attention.cu cuda_device.cpp inputs.cpp kernels.cu products.cpp runtime.cpp sampling.cu weights.cpp)
set_target_properties(dyn_cuda PROPERTIES
  CUDA_RUNTIME_LIBRARY Static CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
target_include_directories(dyn_cuda PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(dyn_cuda PRIVATE DYN_VERSION="${PROJECT_VERSION}")
target_compile_options(dyn_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
# Not for our own kernels: RoPE's angles are large, and a temperature may be a denormal number.
set_source_files_properties(attention.cu PROPERTIES COMPILE_OPTIONS -use_fast_math)
target_link_libraries(dyn_cuda PRIVATE CUDA::cublasLt flashinfer fmt::fmt)
target_link_options(dyn_cuda PRIVATE LINKER:--no-undefined)
