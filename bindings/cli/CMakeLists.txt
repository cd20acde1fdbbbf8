find_package(CLI11 REQUIRED)
find_package(CURL 7.85 REQUIRED)
find_package(OpenSSL REQUIRED)

add_executable(dyn_cli
  main.cpp chat.cpp client.cpp file.cpp http.cpp json.cpp lines.cpp request.cpp status.cpp table.cpp
  batch/answer.cpp batch/batch.cpp batch/request_line.cpp
  bench/bench.cpp bench/dynd_server.cpp bench/openai_server.cpp
  pull/cache.cpp pull/download.cpp pull/hub.cpp pull/progress.cpp pull/pull.cpp pull/settings.cpp)
set_target_properties(dyn_cli PROPERTIES OUTPUT_NAME dyn)
target_include_directories(dyn_cli PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(dyn_cli PRIVATE
  dyn Boost::headers CLI11::CLI11 CURL::libcurl fmt::fmt nlohmann_json::nlohmann_json OpenSSL::Crypto)
