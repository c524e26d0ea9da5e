libib_rma_core_la_SOURCES += \
    src/base/assert.hpp \
    src/base/bytes.hpp \
    src/base/clock.hpp \
    src/base/counters.def \
    src/base/counters.hpp \
    src/base/error.cpp \
    src/base/error.hpp \
    src/base/handle_table.hpp \
    src/base/layout.cpp \
    src/base/layout.hpp \
    src/base/placement.cpp \
    src/base/placement.hpp \
    src/base/settings.cpp \
    src/base/settings.def \
    src/base/settings.hpp
