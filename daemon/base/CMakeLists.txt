dyn_library(dyn_base SOURCES file.cpp json.cpp mapping.cpp LINKS Boost::headers fmt::fmt nlohmann_json::nlohmann_json)
