unit_tests_SOURCES += \
    test/unit/transport/interface_test.cpp \
    test/unit/transport/mlx5_test.cpp \
    test/unit/transport/rig.hpp
