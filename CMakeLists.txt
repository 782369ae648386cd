cmake_minimum_required(VERSION 3.20)
project(sparsejit LANGUAGES NONE)

# Every native routine has a portable twin, so a machine with no compiler still gets a product.
include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
  find_package(Python 3.11 COMPONENTS Interpreter Development.Module NumPy)
endif()
if(NOT CMAKE_CXX_COMPILER OR NOT Python_FOUND)
  message(WARNING "No C++ compiler or no Python headers: sparsejit will run on its portable kernels.")
  return()
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

option(SPARSEJIT_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
if(SPARSEJIT_SANITIZE)
  add_compile_options(-g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()

function(ask_python result code)
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "${code}" OUTPUT_VARIABLE answer
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${result} "${answer}" PARENT_SCOPE)
endfunction()
ask_python(nanobind_ROOT "import nanobind; print(nanobind.cmake_dir())")
ask_python(XLA_INCLUDE_DIR "import jaxlib; print(jaxlib.__path__[0] + '/include')")
find_package(nanobind CONFIG REQUIRED)

add_subdirectory(jax_kernels/native/kernels)
add_subdirectory(jax_kernels/native/text)
