dyn_test(connection_test SOURCES server_test.cpp LINKS dyn dyn_connection)
