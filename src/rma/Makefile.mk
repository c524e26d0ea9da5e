libib_rma_core_la_SOURCES += \
    src/rma/window.cpp \
    src/rma/window.hpp
