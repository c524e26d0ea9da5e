unit_tests_SOURCES += test/unit/transport/mlx5_test.cpp
