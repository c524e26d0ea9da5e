libib_rma_core_la_SOURCES += \
    src/memory/library_thread.hpp \
    src/memory/object_pool.hpp \
    src/memory/pages.hpp \
    src/memory/pinned_buffer.hpp \
    src/memory/registrar.hpp \
    src/memory/registration_cache.hpp \
    src/memory/release_log.hpp
