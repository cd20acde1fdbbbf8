dyn_test(cpu_test SOURCES host_limits_test.cpp thread_pool_test.cpp LINKS dyn_cpu)
