libib_rma_core_la_SOURCES += \
    src/base/error.cpp \
    src/base/error.hpp
