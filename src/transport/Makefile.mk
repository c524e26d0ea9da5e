libib_rma_core_la_SOURCES += \
    src/transport/work_request.hpp
