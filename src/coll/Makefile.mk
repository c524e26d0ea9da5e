libib_rma_core_la_SOURCES += \
    src/coll/algorithms.hpp
