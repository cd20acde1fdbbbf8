find_package(CLI11 REQUIRED)
dyn_library(dyn_config SOURCES config.cpp LINKS dyn_base dyn_rings CLI11::CLI11)
